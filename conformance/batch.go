package conformance

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
)

// These always run, since Store stands in for a backend that is no LeaseBatcher.
var batchCases = []testCase{
	{"EachKeyGetsTheSameCASInTheOrderAsked", batchIsCAS},
	{"UnregisteredAgentIsNotFound", batchNeedsAgent},
	{"NothingToGetIsNoError", batchOfNothing},
	{"BatchesPastTransactionCapsWork", batchSizes},
	{"RacingBatchesGrantEachKeyOnce", pressed(racingBatches)},
}

func (h *harness) acquireAll(keys []metastore.LeaseKey, agent string) []metastore.PartitionLease {
	h.Helper()
	leases, err := h.a.AcquirePartitionLeases(h.ctx, keys, agent, ttl)
	h.ok(err, fmt.Sprintf("a registered agent's batch of %d keys succeeds, whoever holds them", len(keys)))
	return leases
}

func batchIsCAS(h *harness) {
	topic := h.setUp(11)
	other := h.create(metastore.Topic{Name: "other", PartitionCount: 1, BaseEpoch: 1 << 62})
	h.register("carol")
	renewed, long, taken := h.acquire(leaderOf(0), alice), h.acquireFor(leaderOf(1), alice, time.Hour), h.acquire(leaderOf(2), bob)
	expired := h.acquireFor(leaderOf(3), bob, time.Second)
	h.acquireFor(leaderOf(4), alice, time.Second)
	h.release(h.acquire(leaderOf(5), alice))
	h.acquire(leaderOf(6), "carol")
	h.deregister("carol")
	h.advance(time.Second)
	renewed.ExpiresAt = h.now().Add(ttl)
	want := list(
		h.term(topic, leaderOf(10), alice, 1), h.term(other, metastore.LeaseKey{Topic: "other"}, alice, 1<<62+1), long,
		h.term(topic, leaderOf(6), alice, 2), h.term(topic, consumer, alice, 1), h.term(topic, leaderOf(3), alice, 2),
		renewed, h.term(topic, leaderOf(5), alice, 2), h.term(topic, leaderOf(4), alice, 2),
	)
	var keys []metastore.LeaseKey
	for _, lease := range want {
		keys = append(keys, lease.LeaseKey)
	}
	keys = slices.Insert(keys, 1, taken.LeaseKey, leaderOf(11), metastore.LeaseKey{Topic: "missing"})
	equalList(h, want, h.acquireAll(keys, alice), "a batch grants and renews as single calls do, in the order asked, leaving out held and missing keys")
	require.ElementsMatch(h, append(want, taken), h.leases(everyLease), "a batch stores what it returns, and nothing else")
	h.is(h.b.UpdateHighWatermark(h.ctx, orders, 3, 1, expired.Fence()), metastore.ErrFenced, "a batch's grant fences the last holder")
	h.ok(h.b.UpdateHighWatermark(h.ctx, orders, 3, 1, want[5].Fence()), "a batch's lease gives a good fence")
	h.deregister(alice)
	h.register(alice)
	equalList(h, list(taken), h.leases(metastore.LeaseFilter{}), "deregistering ends a batch's leases")
	h.advance(metastore.HeartbeatTimeout)
	equalList(h, list(h.term(topic, leader, alice, 2)), h.acquireAll(list(leader), alice), "a stale agent's batch is granted")
}

func batchNeedsAgent(h *harness) {
	h.setUp(2)
	lease := h.acquire(leader, alice)
	for _, keys := range [][]metastore.LeaseKey{{leaderOf(1), consumer}, {leader}, {{Topic: "missing"}}, nil} {
		leases, err := h.a.AcquirePartitionLeases(h.ctx, keys, "nobody", ttl)
		h.is(err, metastore.ErrNotFound, fmt.Sprintf("an unregistered agent is ErrNotFound, whatever the keys: %+v", keys))
		equalList(h, nil, leases, "an unregistered agent gets no lease")
	}
	equalList(h, list(lease), h.leases(everyLease), "a refused batch changes nothing")
}

func batchOfNothing(h *harness) {
	h.setUp(1)
	h.acquire(leader, bob)
	for _, keys := range [][]metastore.LeaseKey{nil, {leader}, {leaderOf(1)}, {{Topic: "missing"}}} {
		equalList(h, nil, h.acquireAll(keys, alice), "keys that are held or missing are left out")
	}
}

func batchSizes(h *harness) {
	topic := h.setUp(int32(slices.Max(pastCaps)))
	var want []metastore.PartitionLease
	for _, n := range pastCaps {
		// Each batch renews the one before and is granted the rest.
		h.advance(tick)
		for id := len(want); id < n; id++ {
			want = append(want, h.term(topic, leaderOf(int32(id)), alice, 1))
		}
		keys := make([]metastore.LeaseKey, n)
		for i := range want {
			keys[i], want[i].ExpiresAt = want[i].LeaseKey, h.now().Add(ttl)
		}
		equalList(h, want, h.acquireAll(keys, alice), fmt.Sprintf("a batch of %d keys is granted whole", n))
		equalList(h, want, h.leases(everyLease), fmt.Sprintf("a batch of %d keys is stored whole", n))
	}
}

func racingBatches(h *harness) {
	const n, agents = 8, 3
	h.createTopic(orders, n)
	h.registerRacers()
	for round := range int64(4) {
		got := make([][]metastore.PartitionLease, agents)
		h.ok(errors.Join(h.race(agents, func(i int) (err error) {
			keys := make([]metastore.LeaseKey, n)
			for id := range keys {
				keys[id] = leaderOf(int32(id))
			}
			if i%2 == 1 { // opposite orders invite a deadlock
				slices.Reverse(keys)
			}
			got[i], err = h.via(i).AcquirePartitionLeases(h.ctx, keys, racer(i), ttl)
			return err
		})...), "racing batches all succeed")
		all := slices.Concat(got...)
		require.Len(h, all, n, "racing batches grant each key to exactly one agent")
		require.ElementsMatch(h, all, h.leases(everyLease), "racing batches store what they return")
		for _, lease := range all {
			equal(h, round+1, lease.Epoch, "a race for a lease uses up one epoch")
		}
		h.advance(ttl)
	}
}
