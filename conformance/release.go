package conformance

import (
	"slices"

	"github.com/metastore/metastore"
)

// Store has a stand-in for LeaseReleaser, so these cases run on every backend.
var bulkReleaseCases = []testCase{
	{"EndsTheNewestTermsAndPassesOverTheRest", bulkReleasePassesOver},
	{"EndsMoreThanOneTransactionHolds", bulkReleaseOfMany},
}

func (h *harness) requireLeases(want []metastore.PartitionLease, rule string) {
	h.Helper()
	got, err := h.b.ListPartitionLeases(h.ctx, everyLease)
	h.ok(err, "leases can be listed")
	equalList(h, want, got, rule)
}

func bulkReleasePassesOver(h *harness) {
	h.setUp(5)
	beforeDeletion := h.acquire(leaderOf(0), alice)
	h.deleteTopic(orders)
	topic := h.createTopic(orders, 5)
	recreated := h.acquire(leaderOf(0), alice)
	deposed := h.acquire(leaderOf(1), alice)
	h.release(deposed)
	successor, newest, unnamed, consuming := h.acquire(leaderOf(1), bob), h.acquire(leaderOf(2), alice), h.acquire(leaderOf(3), alice), h.acquire(consumer, bob)
	noTopic := newest
	noTopic.Topic = "missing"
	terms := list(consuming, beforeDeletion, deposed, h.term(topic, leaderOf(4), alice, 1), h.term(topic, leaderOf(5), alice, 1), noTopic, newest)
	for i := range 2 {
		h.ok(h.via(i).ReleasePartitionLeases(h.ctx, terms), "a bulk release passes over terms that are not the newest, or have no partition")
		h.requireLeases(list(recreated, successor, ended(newest), unnamed, ended(consuming)), "a bulk release ends the newest terms that it names, and no others")
	}
	h.ok(h.a.UpdateHighWatermark(h.ctx, orders, 2, 1, newest.Fence()), "a released term's fence stays good until the next grant")
	equal(h, h.term(topic, leaderOf(2), bob, 2), h.acquire(leaderOf(2), bob), "a lease that was released in bulk is granted with the next epoch")
}

func bulkReleaseOfMany(h *harness) {
	keys := make([]metastore.LeaseKey, 140)
	for i := range keys {
		keys[i] = leaderOf(int32(i))
	}
	h.setUp(int32(len(keys)))
	leases, err := h.a.AcquirePartitionLeases(h.ctx, keys, alice, ttl)
	h.ok(err, "free leases are granted in a batch")
	equal(h, len(keys), len(leases), "free leases are granted in a batch")
	want := make([]metastore.PartitionLease, len(leases))
	for i, lease := range leases {
		want[i] = ended(lease)
	}
	h.ok(h.b.ReleasePartitionLease(h.ctx, leases[70]), "the newest term is released")
	want[70], err = h.b.AcquirePartitionLease(h.ctx, keys[70], bob, ttl)
	h.ok(err, "a released lease is granted again")
	slices.Reverse(leases)
	h.ok(h.a.ReleasePartitionLeases(h.ctx, leases), "many terms are released at once, in any order")
	h.requireLeases(want, "one term that is not the newest keeps none of the others from being released")
}
