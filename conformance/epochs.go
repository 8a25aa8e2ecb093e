package conformance

import (
	"fmt"
	"math"
	"time"

	"github.com/metastore/metastore"
)

var epochCases = []testCase{
	{"EveryGrantTakesTheNextEpoch", everyGrantTakesNextEpoch},
	{"FirstEpochFollowsBaseEpoch", firstEpochFollowsBase},
	{"EpochOutlivesItsHolderGroupAndAnyWait", epochOutlivesAll},
	{"RefusalsAndRenewalsUseUpNoEpoch", refusalsUseNoEpoch},
}

func everyGrantTakesNextEpoch(h *harness) {
	topic := h.setUp(1)
	for _, key := range list(leader, consumer) {
		lease := h.acquire(key, alice)
		for _, ending := range endings {
			for _, next := range list(lease.LeaderAgentID, map[string]string{alice: bob, bob: alice}[lease.LeaderAgentID]) {
				h.advance(tick)
				ending.end(h, lease)
				h.swap()
				want := h.term(topic, key, next, lease.Epoch+1)
				lease = h.acquire(key, next)
				equal(h, want, lease, "after "+ending.name+", an acquire by the last holder or another is a new grant with the next epoch")
			}
		}
		h.live(lease, "a later grant is stored whole")
	}
}

func firstEpochFollowsBase(h *harness) {
	h.register(alice, bob)
	for _, base := range list[int64](8, math.MaxInt32, inexact-1, 1<<62) {
		topic := h.create(metastore.Topic{Name: fmt.Sprint("from-", base), PartitionCount: 1, BaseEpoch: base})
		equal(h, base, h.topic(topic.Name).BaseEpoch, "BaseEpoch is stored exactly")
		key := metastore.LeaseKey{Topic: topic.Name}
		first := h.acquire(key, alice)
		equal(h, base+1, first.Epoch, "the first epoch is BaseEpoch+1")
		h.live(first, "a large epoch is stored exactly")
		h.release(first)
		second := h.acquire(key, bob)
		equal(h, base+2, second.Epoch, "epochs count on from BaseEpoch exactly")
		h.is(h.b.UpdateHighWatermark(h.ctx, key.Topic, 0, 1, first.Fence()), metastore.ErrFenced, "large epochs are compared exactly")
		h.is(h.b.ReleasePartitionLease(h.ctx, first), metastore.ErrFenced, "large epochs are compared exactly")
		h.ok(h.b.UpdateHighWatermark(h.ctx, key.Topic, 0, 1, second.Fence()), "the newest fence is accepted, however large its epoch")
		key.ConsumerGroup = billing
		equal(h, base+1, h.acquire(key, alice).Epoch, "a group's first epoch is BaseEpoch+1 too")
	}
}

func epochOutlivesAll(h *harness) {
	h.setUp(1)
	h.commit(consumer, 1)
	lease := h.acquire(consumer, alice)
	h.release(lease)
	h.deregister(alice)
	h.ok(h.a.DeleteConsumerGroup(h.ctx, billing), "a group can be deleted")
	h.advance(400 * 24 * time.Hour)
	equalList(h, nil, h.leases(metastore.LeaseFilter{}), "an ended lease is not listed")
	equalList(h, list(ended(lease)), h.leases(everyLease), "an ended lease is remembered for as long as its topic")
	equal(h, 2, h.acquire(consumer, bob).Epoch, "no epoch is granted twice on a key")
}

func refusalsUseNoEpoch(h *harness) {
	h.setUp(1)
	lease := h.acquire(leader, alice)
	h.acquire(leader, alice)
	h.held(errOf(h.b.AcquirePartitionLease(h.ctx, leader, bob, ttl)), lease, "another's live lease is refused")
	h.release(lease)
	h.release(lease)
	equal(h, 2, h.acquire(leader, bob).Epoch, "only a grant moves the epoch")
}
