package conformance

import (
	"fmt"
	"math"
	"time"

	"github.com/metastore/metastore"
)

var segmentCases = []testCase{
	{"SegmentsArriveInAnyOrderAndListAscending", segmentsListAscending},
	{"ListStartsAtFromAndStopsAtLimit", listFromAndLimit},
	{"FindHitsBothEndsAndMissesGaps", findSegment},
	{"EveryOverlapIsAConflict", overlapIsConflict},
	{"OnlyAnIdenticalRepeatSucceeds", identicalRepeat},
	{"IdentityIsPartitionAndOffsets", segmentIdentity},
	{"DeleteTakesThoseEndingBeforeTheOffset", deleteSegmentsBefore},
	{"OffsetsAndSizesAreExactOverInt64", segmentsAreExact},
}

// addSpread adds segments with gaps, out of order, whose offsets sort differently as text.
func addSpread(h *harness) []metastore.SegmentInfo {
	h.Helper()
	all := list(segment(2, 8), segment(9, 9), segment(10, 19), segment(30, 99), segment(100, 1000))
	h.addSegments(all[3], all[0], all[4], all[2], all[1])
	return all
}

func segmentsListAscending(h *harness) {
	h.createTopic(orders, 1)
	equalList(h, nil, h.segments(leader), "a new partition has no segments")
	all := addSpread(h)
	bare := metastore.SegmentInfo{Topic: orders}
	h.addSegments(bare)
	bare.CreatedAt = h.now()
	h.advance(time.Second)
	equalList(h, append(list(bare), all...), h.segments(leader), "segments read back whole, in numeric order, with a zero CreatedAt filled from the store's clock")
}

func listFromAndLimit(h *harness) {
	h.createTopic(orders, 1)
	all := addSpread(h)
	check := func(from int64, limit int) {
		want := where(all, func(s metastore.SegmentInfo) bool { return s.EndOffset >= from })
		if limit > 0 {
			want = want[:min(limit, len(want))]
		}
		equalList(h, want, h.segmentsFrom(leader, from, limit), fmt.Sprintf("ListSegments returns those with EndOffset >= %d, at most %d (0: all)", from, limit))
	}
	for _, from := range list[int64](0, 8, 9, 15, 20, 1000, 1001, math.MaxInt64) {
		check(from, 0)
		check(from, 2)
	}
	for _, limit := range list(1, 5, 6, math.MaxInt32, math.MaxInt/2+2, math.MaxInt) {
		check(0, limit)
	}
}

func findSegment(h *harness) {
	h.createTopic(orders, 1)
	all := addSpread(h)
	for _, offset := range list[int64](0, 1, 2, 8, 9, 10, 19, 20, 29, 30, 50, 1000, 1001) {
		got, err := h.b.FindSegmentForOffset(h.ctx, orders, 0, offset)
		want := where(all, func(s metastore.SegmentInfo) bool { return s.BaseOffset <= offset && offset <= s.EndOffset })
		if len(want) == 0 {
			h.is(err, metastore.ErrNotFound, fmt.Sprintf("offset %d is in a gap", offset))
			continue
		}
		h.ok(err, "both ends of a segment are inclusive")
		equal(h, want[0], got, fmt.Sprintf("the segment found holds offset %d", offset))
	}
}

func overlapIsConflict(h *harness) {
	h.createTopic(orders, 1)
	stored := list(segment(10, 19), segment(30, 39), segment(50, 50))
	h.addSegments(stored[1], stored[2], stored[0])
	for i, r := range [][2]int64{{5, 10}, {19, 25}, {10, 10}, {19, 19}, {12, 15}, {10, 15}, {15, 19}, {10, 25}, {5, 19}, {5, 25}, {15, 35}, {20, 30}, {45, 55}, {50, 60}, {0, math.MaxInt64}} {
		h.is(h.via(i).AddSegment(h.ctx, segment(r[0], r[1]), metastore.Unfenced), metastore.ErrConflict,
			fmt.Sprintf("%d-%d shares an offset with one of 10-19, 30-39 and 50-50", r[0], r[1]))
	}
	equalList(h, stored, h.segments(leader), "a refused segment changes nothing")
	h.addSegments(segment(20, 29), segment(0, 9), segment(51, 51))
}

func identicalRepeat(h *harness) {
	h.createTopic(orders, 1)
	stored := list(segment(0, 9), segment(10, 19))
	h.addSegments(stored...)
	for i, at := range list(stored[0].CreatedAt, time.Time{}, start.Add(time.Hour)) {
		again := stored[0]
		again.CreatedAt = at
		h.ok(h.via(i).AddSegment(h.ctx, again, metastore.Unfenced), "repeating a segment succeeds, whatever its CreatedAt")
	}
	changed := append(variantsOf(stored[0]), stored[0], stored[0])
	changed[5].BaseOffset++
	changed[6].EndOffset--
	for _, s := range changed {
		h.is(h.a.AddSegment(h.ctx, s, metastore.Unfenced), metastore.ErrConflict, fmt.Sprintf("a segment that differs in one field is no repeat: %+v", s))
	}
	equalList(h, stored, h.segments(leader), "a repeat changes nothing, not even CreatedAt")
}

func segmentIdentity(h *harness) {
	h.createTopic(orders, 11)
	h.createTopic("orders1", 1)
	keys := list(leaderOf(1), leaderOf(10), leader, metastore.LeaseKey{Topic: "orders1"})
	pair := func(key metastore.LeaseKey) []metastore.SegmentInfo {
		first := segmentOn(key, 0, 9)
		second := first
		second.BaseOffset, second.EndOffset = 10, 19
		return list(first, second)
	}
	for _, key := range keys {
		h.addSegments(pair(key)...)
	}
	equalList(h, pair(keys[0]), h.segments(keys[0]), "segments may share an ID and an object, and partition 1 lists none of partition 10's")
	n, err := h.a.DeleteSegmentsBefore(h.ctx, orders, 1, 100, metastore.Unfenced)
	h.ok(err, "segments can be deleted")
	equal(h, 2, n, "DeleteSegmentsBefore counts only its own partition's segments")
	for _, key := range keys[1:] {
		equalList(h, pair(key), h.segments(key), "each partition has its own segments")
	}
}

func deleteSegmentsBefore(h *harness) {
	h.createTopic(orders, 1)
	left := addSpread(h)
	for _, offset := range list[int64](0, 8, 10, 10, 15, 19, 20, 1000, math.MaxInt64, math.MaxInt64) {
		want := where(left, func(s metastore.SegmentInfo) bool { return s.EndOffset >= offset })
		n, err := h.a.DeleteSegmentsBefore(h.ctx, orders, 0, offset, metastore.Unfenced)
		h.ok(err, "DeleteSegmentsBefore succeeds, even if it matches nothing")
		equalList(h, want, h.segments(leader), fmt.Sprintf("exactly the segments with EndOffset < %d are deleted", offset))
		equal(h, len(left)-len(want), n, "DeleteSegmentsBefore counts what it deleted")
		left = want
	}
	h.addSegments(segment(2, 8), segment(9, 50))
	equalList(h, list(segment(2, 8), segment(9, 50)), h.segments(leader), "deleted offsets can be used again")
}

func segmentsAreExact(h *harness) {
	h.createTopic(orders, 1)
	all := list(segment(math.MaxInt32, 1<<32), segment(inexact-1, inexact-1), segment(inexact, inexact),
		segment(inexact+1, math.MaxInt64-1), segment(math.MaxInt64, math.MaxInt64))
	all[0].RecordCount, all[0].SizeBytes = inexact, math.MaxInt64
	all[1].RecordCount, all[1].SizeBytes = math.MaxInt64, inexact
	h.addSegments(all[4], all[2], all[0], all[1], all[3], all[4])
	equalList(h, all, h.segments(leader), "offsets, counts and sizes are exact over the whole of int64")
	equalList(h, all[2:], h.segmentsFrom(leader, inexact, 0), "from is compared exactly")
	equalList(h, all[4:], h.segmentsFrom(leader, math.MaxInt64, 0), "from is compared exactly")
	for i, offset := range list[int64](inexact, math.MaxInt64) {
		h.ok(errOf(h.a.DeleteSegmentsBefore(h.ctx, orders, 0, offset, metastore.Unfenced)), "segments can be deleted")
		equalList(h, all[2*(i+1):], h.segments(leader), "DeleteSegmentsBefore compares its offset exactly")
	}
}
