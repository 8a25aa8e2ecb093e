package conformance

import (
	"time"

	"github.com/metastore/metastore"
)

// The cases that repeat a handover where a backend may take another path.

// handOver passes both of a partition's leases on, and requires that only the new fences work.
// at must be above every offset used on the partition so far.
func (h *harness) handOver(partition int32, at int64, place string) {
	h.Helper()
	for _, w := range list(raising("UpdateHighWatermark", at), adding("AddSegment", at, at), trimming("DeleteSegmentsBefore", at), committing("CommitOffset", at)) {
		key := w.guard(leaderOf(partition))
		old := h.acquireFor(key, alice, time.Hour)
		h.release(old)
		next := h.acquire(key, bob)
		equal(h, old.Epoch+1, next.Epoch, "a grant takes the next epoch "+place)
		h.is(w.do(h, h.b, key, old.Fence()), metastore.ErrFenced, "an old fence is refused "+place+": "+w.name)
		h.is(h.b.ReleasePartitionLease(h.ctx, old), metastore.ErrFenced, "an old term cannot be released "+place)
		h.ok(w.do(h, h.b, key, next.Fence()), "the newest fence is accepted "+place+": "+w.name)
		h.release(next)
	}
}

func fencingHoldsEverywhere(h *harness) {
	h.setUp(12)
	h.handOver(11, 1, "on the last partition")
}

func fencingOnRealClock(h *harness) {
	h.connect()
	h.setUp(1)
	h.handOver(0, 1, "on the store's own clock")
}

func fencingAfterUpdate(h *harness) {
	want := h.setUp(1)
	want.PartitionCount = 2
	h.update(metastore.TopicUpdate{PartitionCount: new(int32(2))}, want, "PartitionCount can be raised")
	h.handOver(0, 1, "after UpdateTopic")
	h.handOver(1, 1, "on an added partition")
}

// longSuccession goes past epoch 9, where epochs that are compared as text fall out of order.
func longSuccession(h *harness) {
	const terms = 10
	topic := h.setUp(1)
	for i := range int64(terms) {
		h.advance(ttl)
		for _, key := range list(leader, consumer) {
			equal(h, i+1, h.acquire(key, list(alice, bob)[i%2]).Epoch, "every grant takes the next epoch")
		}
	}
	for _, epoch := range list[int64](1, 2, terms-2, terms-1) {
		h.fenced(writes, topic.ID, epoch, "every earlier term is refused, however many there have been")
	}
}
