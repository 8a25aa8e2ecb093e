package conformance

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/metastore/metastore"
)

var casCases = []testCase{
	{"FreeLeaseIsGranted", freeLeaseIsGranted},
	{"HeldLeaseIsRefusedAndUnchanged", heldLeaseIsRefused},
	{"RenewalKeepsEpochAndAcquiredAt", renewalKeepsTerm},
	{"RenewalNeverShortensALease", renewalNeverShortens},
	{"AcquireNeedsARegisteredAgent", acquireNeedsAgent},
	{"StaleAgentAcquiresAndKeepsLeases", staleAgentAcquires},
	{"KeysAreIndependent", keysAreIndependent},
	{"ReleaseFreesTheLeaseAtOnce", releaseFrees},
	{"ReleaseOfTheNewestEndedTermSucceeds", releaseOfEndedTerm},
	{"ReleaseOfAnyOtherTermIsFenced", releaseOfOtherTerm},
	{"ReleaseGoesByTopicIDAndEpochAlone", releaseGoesByEpoch},
	{"ListIsSortedAndHonoursEveryFilter", leaseFilters},
}

func freeLeaseIsGranted(h *harness) {
	topic := h.setUp(1)
	for _, key := range list(leader, consumer) {
		h.notLive(key, "a key never granted has no lease")
		lease := h.acquire(key, alice)
		equal(h, h.term(topic, key, alice, 1), lease, "a first grant has epoch 1 and runs from now to now+ttl")
		h.live(lease, "a grant is visible through every handle")
	}
}

func heldLeaseIsRefused(h *harness) {
	h.setUp(1)
	for _, key := range list(leader, consumer) {
		lease := h.acquire(key, alice)
		h.advance(time.Second)
		for i := range 2 {
			h.held(errOf(h.via(i).AcquirePartitionLease(h.ctx, key, bob, time.Hour)), lease, "another's live lease is refused")
		}
		h.live(lease, "a refused acquire changes nothing")
	}
}

func renewalKeepsTerm(h *harness) {
	h.setUp(1)
	want := h.acquire(leader, alice)
	for _, wait := range list(0, time.Second, ttl-tick, ttl-tick) {
		h.advance(wait)
		h.swap()
		want.ExpiresAt = h.now().Add(ttl)
		equal(h, want, h.acquire(leader, alice), "a renewal through any handle keeps Epoch and AcquiredAt, and runs to now+ttl")
		h.live(want, "a renewal is stored")
	}
	h.held(errOf(h.b.AcquirePartitionLease(h.ctx, leader, bob, ttl)), want, "a renewed lease is held past its first expiry")
}

func renewalNeverShortens(h *harness) {
	h.setUp(1)
	long := h.acquireFor(leader, alice, time.Hour)
	h.advance(time.Second)
	equal(h, long, h.acquireFor(leader, alice, tick), "a renewal sets ExpiresAt to max(ExpiresAt, now+ttl)")
	h.advance(time.Second)
	h.live(long, "a renewal with a short TTL leaves the stored expiry")
	h.release(long)
	equal(h, h.now().Add(ttl), h.acquire(leader, alice).ExpiresAt, "a new grant runs to now+ttl, whatever the last term's expiry")
}

func acquireNeedsAgent(h *harness) {
	h.setUp(1)
	h.is(errOf(h.a.AcquirePartitionLease(h.ctx, leader, "nobody", ttl)), metastore.ErrNotFound, "an unregistered agent gets no lease")
	equalList(h, nil, h.leases(everyLease), "a refused acquire leaves no lease behind")
	h.is(errOf(h.b.GetAgent(h.ctx, "nobody")), metastore.ErrNotFound, "acquiring registers no agent")
	equal(h, 1, h.acquire(leader, alice).Epoch, "a refused acquire uses up no epoch")
	h.is(errOf(h.a.AcquirePartitionLease(h.ctx, leader, "nobody", ttl)), metastore.ErrNotFound, "an unregistered agent is ErrNotFound before a held lease is ErrConflict")
	h.ok(h.b.DeregisterAgent(h.ctx, alice), "an agent is deregistered through any handle")
	h.is(errOf(h.a.AcquirePartitionLease(h.ctx, leader, alice, ttl)), metastore.ErrNotFound, "an agent deregistered through another handle cannot renew")
}

func staleAgentAcquires(h *harness) {
	h.setUp(1)
	lease := h.acquireFor(leader, alice, time.Hour)
	h.advance(2 * metastore.HeartbeatTimeout)
	h.live(lease, "a lease stays live while its holder is stale")
	equalList(h, list(lease), h.leases(metastore.LeaseFilter{AgentID: alice}), "a stale agent's lease is listed")
	h.register(bob)
	h.held(errOf(h.b.AcquirePartitionLease(h.ctx, leader, bob, ttl)), lease, "a stale agent's live lease is refused to others")
	equal(h, lease, h.acquire(leader, alice), "a stale agent renews")
	h.acquire(consumer, alice)
	equal(h, start, h.agent(alice).LastHeartbeat, "acquiring is no heartbeat")
	h.register(alice)
	h.live(lease, "a stale agent that heartbeats again keeps its leases")
}

func keysAreIndependent(h *harness) {
	h.setUp(2)
	h.createTopic("other", 1)
	h.release(h.acquire(leader, alice))
	first := h.acquire(leader, alice)
	var others []metastore.PartitionLease
	for _, key := range list(leaderOf(1), consumer, metastore.LeaseKey{Topic: orders, ConsumerGroup: "audit"}, metastore.LeaseKey{Topic: "other"}) {
		lease := h.acquire(key, bob)
		equal(h, 1, lease.Epoch, "each topic, partition and group counts its own epochs")
		others = append(others, lease)
	}
	h.live(first, "a grant leaves other keys alone")
	h.release(others[1])
	for _, lease := range list(first, others[0], others[2], others[3]) {
		h.live(lease, "a release leaves other keys alone")
	}
}

func releaseFrees(h *harness) {
	topic := h.setUp(1)
	lease := h.acquire(leader, alice)
	h.live(lease, "a grant is visible through every handle")
	h.release(lease)
	h.notLive(leader, "a released lease is not live")
	equalList(h, nil, h.leases(metastore.LeaseFilter{}), "a released lease is not listed")
	h.swap()
	equal(h, h.term(topic, leader, bob, 2), h.acquire(leader, bob), "a released lease is granted without waiting for its expiry")
}

func releaseOfEndedTerm(h *harness) {
	h.setUp(1)
	for _, ending := range endings {
		lease := h.acquire(leader, alice)
		ending.end(h, lease)
		h.ok(h.b.ReleasePartitionLease(h.ctx, lease), "the newest term can be released after its "+ending.name)
		equalList(h, list(ended(lease)), h.leases(everyLease), "releasing an ended term changes nothing")
	}
	lease := h.acquire(leader, alice)
	h.deregister(alice)
	h.release(lease)
}

func releaseOfOtherTerm(h *harness) {
	h.setUp(1)
	old := h.acquire(leader, alice)
	h.advance(ttl)
	current := h.acquire(leader, alice)
	future, zero, foreign, never := current, current, current, old
	future.Epoch++
	zero.Epoch = 0
	foreign.TopicID = "another"
	never.LeaseKey = consumer
	neverZero := never
	neverZero.Epoch = 0
	refuse := func() {
		for _, lease := range list(old, future, zero, foreign, never, neverZero) {
			h.is(h.a.ReleasePartitionLease(h.ctx, lease), metastore.ErrFenced, fmt.Sprintf("only the newest term can be released, not %+v", lease))
		}
	}
	refuse()
	equalList(h, list(current), h.leases(everyLease), "a late release cannot end a newer term, even of the same agent")
	h.release(current)
	refuse()
}

func releaseGoesByEpoch(h *harness) {
	h.setUp(1)
	lease := h.acquire(leader, alice)
	h.advance(time.Second)
	h.acquire(leader, alice)
	h.release(lease)
	h.notLive(leader, "a lease as first granted still releases its term after a renewal")
	h.release(ended(h.acquire(leader, bob)))
	h.notLive(leader, "the key, TopicID and Epoch are enough to release a term")
}

func leaseFilters(h *harness) {
	h.setUp(11)
	h.createTopic("orders-2", 11)
	var keys []metastore.LeaseKey
	for _, topic := range list(orders, "orders-2") {
		for _, group := range list("", billing, billing+"2") {
			for _, partition := range list[int32](2, 10) {
				keys = append(keys, metastore.LeaseKey{Topic: topic, Partition: partition, ConsumerGroup: group})
			}
		}
	}
	h.register("alice2")
	all := make([]metastore.PartitionLease, len(keys))
	for i, key := range slices.Backward(keys) {
		switch i {
		case 1:
			all[i] = ended(h.acquireFor(key, alice, tick))
		case 3:
			all[i] = ended(h.acquire(key, alice))
			h.release(all[i])
		case 8:
			all[i] = ended(h.acquire(key, bob))
		default:
			all[i] = h.acquire(key, list(alice, "alice2", alice)[i%3])
		}
	}
	h.deregister(bob)
	h.advance(tick)
	check := func(f metastore.LeaseFilter) {
		want := where(all, func(l metastore.PartitionLease) bool {
			return selects(f.Topic, l.Topic) && selects(f.AgentID, l.LeaderAgentID) &&
				(f.ConsumerGroup == nil || *f.ConsumerGroup == l.ConsumerGroup) && (f.IncludeEnded || l.LeaderAgentID != "")
		})
		group := "any"
		if f.ConsumerGroup != nil {
			group = strconv.Quote(*f.ConsumerGroup)
		}
		equalList(h, want, h.leases(f), fmt.Sprintf("leases match every field of the filter, sort by topic, group and partition, "+
			"and show only key, TopicID and Epoch once ended (Topic %q, AgentID %q, ConsumerGroup %s, IncludeEnded %t)", f.Topic, f.AgentID, group, f.IncludeEnded))
	}
	for _, topic := range list("", orders) {
		for _, agent := range list("", alice) {
			for _, group := range list(nil, new(""), new(billing)) {
				for _, includeEnded := range list(false, true) {
					check(metastore.LeaseFilter{Topic: topic, AgentID: agent, ConsumerGroup: group, IncludeEnded: includeEnded})
				}
			}
		}
	}
	check(metastore.LeaseFilter{Topic: "order", IncludeEnded: true})
	check(metastore.LeaseFilter{AgentID: bob, IncludeEnded: true})
	check(metastore.LeaseFilter{ConsumerGroup: new("bill"), IncludeEnded: true})
}
