package conformance

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/metastore/metastore"
)

var offsetCases = []testCase{
	{"CommitCreatesTheGroupAndIsDatedByTheStore", commitIsDated},
	{"LastCommitWinsEvenIfLower", lastCommitWins},
	{"OffsetZeroDiffersFromNoOffset", zeroIsAnOffset},
	{"ListIsSortedAndHonoursEveryFilter", offsetFilters},
}

func commitIsDated(h *harness) {
	h.createTopic(orders, 1)
	given := h.offsetAt(consumer, 42)
	given.CommittedAt = start.Add(-time.Hour)
	for range 2 {
		h.advance(time.Second)
		h.ok(h.a.CommitOffset(h.ctx, given, metastore.Unfenced), "a commit needs no group, agent or lease to exist")
		equal(h, h.offsetAt(consumer, 42), h.offset(consumer), "every commit, a repeat too, sets CommittedAt from the store's clock")
	}
}

func lastCommitWins(h *harness) {
	h.createTopic(orders, 1)
	for _, at := range list[int64](100, 99, inexact, math.MaxInt64, 1<<32, 0) {
		want := h.commit(consumer, at)
		equal(h, want, h.offset(consumer), "a commit stores its offset exactly, forwards or back, even within one millisecond")
		h.swap()
	}
	want := h.offsetAt(consumer, 0)
	want.Metadata = ""
	h.ok(h.a.CommitOffset(h.ctx, want, metastore.Unfenced), "a commit needs no metadata")
	equalList(h, list(want), h.offsets(metastore.OffsetFilter{}), "a commit replaces the last one, metadata included")
}

func zeroIsAnOffset(h *harness) {
	h.setUp(2)
	h.acquire(consumer, alice)
	h.is(errOf(h.b.GetCommittedOffset(h.ctx, billing, orders, 0)), metastore.ErrNotFound, "a group that holds a lease has no offset until it commits")
	want := h.commit(consumer, 0)
	equal(h, want, h.offset(consumer), "offset 0 is stored like any other")
	h.is(errOf(h.b.GetCommittedOffset(h.ctx, billing, orders, 1)), metastore.ErrNotFound, "an offset belongs to one partition")
	h.is(errOf(h.b.GetCommittedOffset(h.ctx, "audit", orders, 0)), metastore.ErrNotFound, "an offset belongs to one group")
}

func offsetFilters(h *harness) {
	topics := list(orders, "orders-2")
	for _, topic := range topics {
		h.createTopic(topic, 21)
	}
	var keys []metastore.LeaseKey
	for _, group := range list(billing, "billing-2") {
		for _, topic := range topics {
			for _, partition := range list[int32](0, 2, 10, 20) {
				keys = append(keys, metastore.LeaseKey{Topic: topic, Partition: partition, ConsumerGroup: group})
			}
		}
	}
	all := make([]metastore.ConsumerOffset, len(keys))
	for i, key := range slices.Backward(keys) {
		all[i] = h.commit(key, int64(i))
	}
	for _, group := range list("", billing, "bill") {
		for _, topic := range list("", orders, "order") {
			for _, partition := range list[int32](-1, 0, 2, 1) {
				f := metastore.OffsetFilter{ConsumerGroup: group, Topic: topic}
				if partition >= 0 {
					f.Partition = &partition
				}
				want := where(all, func(o metastore.ConsumerOffset) bool {
					return selects(group, o.ConsumerGroup) && selects(topic, o.Topic) && (partition < 0 || partition == o.Partition)
				})
				equalList(h, want, h.offsets(f), fmt.Sprintf("offsets match every field of the filter, and sort by group, topic and partition "+
					"(ConsumerGroup %q, Topic %q, Partition %d, where -1 is nil)", group, topic, partition))
			}
		}
	}
	equalList(h, nil, h.offsets(metastore.OffsetFilter{Topic: orders, Partition: new(int32(21))}), "a filter on a missing partition matches nothing")
}
