package queues

import (
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
)

// expireAll ends every lease, however a round has renewed it.
func expireAll(h *Harness) { h.Advance(time.Hour) }

// newTerm grants Alice a lease.
func newTerm(h *Harness, key metastore.LeaseKey) metastore.PartitionLease {
	expireAll(h)
	return h.Acquire(key, Alice)
}

// takeOver grants Bob a lease.
func takeOver(h *Harness, key metastore.LeaseKey) metastore.PartitionLease {
	expireAll(h)
	return h.Acquire(key, Bob)
}

// duringTakeover grants Bob a lease, and calls read as soon as the grant can be seen. That may be well before the
// acquire returns, since a server may show a write, and drain its queues, while it still flushes that write to disk.
func duringTakeover(h *Harness, key metastore.LeaseKey, read func()) {
	const rule = "a registered agent gets a lease that has expired"
	const mostLooks = 24
	expireAll(h)
	acquire := func(int) error { return ErrOf(h.A.AcquirePartitionLease(h.Ctx, key, Bob, TTL)) }
	answer := make(chan error, 1)
	go func() { answer <- Race(1, acquire)[0] }() // Race turns a panic into an error.
	for range mostLooks {
		lease, err := h.B.GetPartitionLease(h.Ctx, key)
		if err == nil && lease.LeaderAgentID == Bob {
			read()
			h.OK(<-answer, rule)
			return
		}
		if len(answer) > 0 {
			break
		}
	}
	h.OK(<-answer, rule)
	read()
}

// deposed is a round in which Alice writes under her fence while Bob takes over. What Bob then reads must be final.
// read is one call, so that it can come before the queue has drained.
func deposed[T any](
	h *Harness, key metastore.LeaseKey, method string, write func(call, metastore.Fence) error, read func() []T,
) round {
	fence := newTerm(h, key).Fence()
	var seen []T
	return round{
		write:    func(c call) error { return write(c, fence) },
		refusals: List(metastore.ErrFenced),
		long:     true,
		rival:    func() { duringTakeover(h, key, func() { seen = read() }) },
		judge: func([]call) {
			EqualList(h, seen, read(), "once bob has taken over, no "+method+" of alice's changes what he has read"+hint)
		},
	}
}

func commitAgainstTakeover(h *Harness, number int64) round {
	commit := func(c call, fence metastore.Fence) error {
		offset := h.OffsetAt(Consumer, firstOf(number)+c.n)
		const longest = 4096 // A long write holds its lock for longer.
		offset.Metadata = strings.Repeat(offset.Metadata, longest/len(offset.Metadata))
		return c.store.CommitOffset(h.Ctx, offset, fence)
	}
	read := func() []metastore.ConsumerOffset {
		return h.Offsets(metastore.OffsetFilter{ConsumerGroup: Billing, Topic: Orders})
	}
	return deposed(h, Consumer, "CommitOffset", commit, read)
}

func watermarkAgainstTakeover(h *Harness, number int64) round {
	raise := func(c call, fence metastore.Fence) error {
		return c.store.UpdateHighWatermark(h.Ctx, Orders, 0, firstOf(number)+c.n, fence)
	}
	return deposed(h, Leader, "UpdateHighWatermark", raise, watermark(h))
}

func addSegmentAgainstTakeover(h *Harness, number int64) round {
	base := firstOf(number)
	add := func(c call, fence metastore.Fence) error {
		return c.store.AddSegment(h.Ctx, Padded(segmentAt(base+c.n)), fence)
	}
	return addsOfTheDeposed(h, number, "AddSegment", add)
}

func addSegmentsAgainstTakeover(h *Harness, number int64) round {
	base := firstOf(number)
	add := func(c call, fence metastore.Fence) error {
		return c.store.AddSegments(h.Ctx, List(Padded(segmentAt(base+2*c.n)), segmentAt(base+2*c.n+1)), fence)
	}
	return addsOfTheDeposed(h, number, "AddSegments", add)
}

// addsOfTheDeposed has ballast in every third round only. An add that takes no lock waits for none, and ballast then
// takes the place of the writers that might be caught in their statements.
func addsOfTheDeposed(h *Harness, number int64, method string, add func(call, metastore.Fence) error) round {
	r := deposed(h, Leader, method, add, segmentsFrom(h, firstOf(number)))
	if number%3 == 0 {
		return r.withBallast(h)
	}
	return r
}

func appendAgainstTakeover(h *Harness, _ int64) round {
	return appendsOfTheDeposed(h, "AppendSegment", func(c call, a metastore.Append) error {
		return c.store.AppendSegment(h.Ctx, a.Segment, a.Fence)
	})
}

// flushAgainstTakeover gives each append a neighbour that is refused, so that a batch has more than one.
func flushAgainstTakeover(h *Harness, _ int64) round {
	neighbour := metastore.Append{Segment: SegmentOn(metastore.LeaseKey{Topic: "missing"}, 0, 0), Fence: metastore.Unfenced}
	return appendsOfTheDeposed(h, "AppendSegments", func(c call, a metastore.Append) error {
		return Known(c.store.AppendSegments(h.Ctx, List(a, neighbour)))[0]
	})
}

func appendsOfTheDeposed(h *Harness, method string, write func(call, metastore.Append) error) round {
	var next atomic.Int64
	next.Store(h.Watermark(Leader))
	appendNext := func(c call, fence metastore.Fence) error {
		offset := next.Load()
		// A writer that is behind repeats a segment.
		err := write(c, metastore.Append{Segment: segmentAt(offset), Fence: fence})
		if err == nil {
			next.CompareAndSwap(offset, offset+1)
		}
		return err
	}
	return deposed(h, Leader, method, appendNext, watermark(h)).withBallast(h)
}

func replaceAgainstTakeover(h *Harness, number int64) round {
	if number == 0 {
		h.OK(h.A.AddSegments(h.Ctx, Neighbours(Leader, 0, writers), metastore.Unfenced), "a run of segments is added")
	}
	// Each writer replaces a segment of its own, again and again.
	own := h.SegmentsFrom(Leader, 0, writers)
	Length(h, writers, own, "a replace leaves no gap or overlap")
	replace := func(c call, fence metastore.Fence) error {
		merged := own[c.writer]
		merged.ID = strconv.FormatInt(firstOf(number)+c.n, 10)
		err := c.store.ReplaceSegments(h.Ctx, List(own[c.writer]), merged, fence)
		if err == nil {
			own[c.writer] = merged
		}
		return err
	}
	return deposed(h, Leader, "ReplaceSegments", replace, segmentsFrom(h, 0)).withBallast(h)
}

func trimAgainstTakeover(h *Harness, number int64) round {
	// Each trim takes one more segment. Those that a round leaves are the next round's first.
	const supply = 32
	stored := Where(h.Segments(Leader), func(s metastore.SegmentInfo) bool { return s.BaseOffset < ballast.BaseOffset })
	if left := len(stored); left < supply {
		stored = append(stored, Neighbours(Leader, 10*firstOf(number), supply-left)...)
		h.OK(h.A.AddSegments(h.Ctx, stored[left:], metastore.Unfenced), "a run of segments is added")
	}
	var trims atomic.Int64
	trim := func(c call, fence metastore.Fence) error {
		last := stored[min(trims.Add(1), supply)-1]
		return ErrOf(c.store.DeleteSegmentsBefore(h.Ctx, Orders, 0, last.EndOffset+1, fence))
	}
	return deposed(h, Leader, "DeleteSegmentsBefore", trim, segmentsFrom(h, 0)).withBallast(h)
}

func segmentAt(offset int64) metastore.SegmentInfo { return Segment(offset, offset) }

func watermark(h *Harness) func() []metastore.Partition {
	return func() []metastore.Partition {
		p, err := h.B.GetPartition(h.Ctx, Orders, 0)
		h.OK(err, "a partition that exists can be read")
		return List(p)
	}
}

func segmentsFrom(h *Harness, offset int64) func() []metastore.SegmentInfo {
	return func() []metastore.SegmentInfo { return h.SegmentsFrom(Leader, offset, 0) }
}
