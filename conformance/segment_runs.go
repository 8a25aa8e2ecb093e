package conformance

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/metastore/metastore"
)

// Store has a stand-in for SegmentLoader, so these cases run on every backend.
var segmentRunCases = []testCase{
	{"RunIsStoredAsSingleSegmentsAre", runIsStored},
	{"RunLongerThanAWriteOrAPage", longRunIsStored},
	{"RunOfTheLargestSegments", runOfLargestSegments},
	{"OverlapStopsARun", overlapStopsRun},
	{"RunIsFenced", runIsFenced},
	{"RacingRunsNeverOverlap", racingRuns},
}

func (h *harness) addRun(run []metastore.SegmentInfo) {
	h.Helper()
	h.ok(h.a.AddSegments(h.ctx, run, metastore.Unfenced), "a run that overlaps no other segment is added")
}

func runIsStored(h *harness) {
	h.setUp(2)
	run := list(segment(10, 19), segment(20, 20), segment(inexact, inexact+1), segment(math.MaxInt64-1, math.MaxInt64))
	run[1].CreatedAt = time.Time{}
	want := slices.Clone(run)
	want[1].CreatedAt = h.now()
	for range 2 {
		h.addRun(run)
		equalList(h, want, h.segments(leader), "a run is stored with every field, a zero CreatedAt is now, and a repeat changes nothing")
		h.advance(tick)
	}
	equal(h, 0, h.watermark(leader), "a run leaves the watermark alone")
	equalList(h, nil, h.segments(leaderOf(1)), "a run goes to its own partition")
	h.addRun(list(segment(0, 9), segment(30, 39)))
	equalList(h, list(segment(0, 9), want[0], want[1], segment(30, 39), want[2], want[3]), h.segments(leader), "a run may fill the gaps around stored segments")
	h.trim(leader, 21)
	h.addRun(list(segment(0, 4), segment(5, 9)))
	equalList(h, list(segment(0, 4), segment(5, 9), segment(30, 39), want[2], want[3]), h.segments(leader), "a run may fill a range that was trimmed")
}

func longRunIsStored(h *harness) {
	h.setUp(1)
	run := neighbours(leader, 0, 270)
	h.addSegments(run[0])
	h.addRun(run[1:269])
	h.addSegments(run[269])
	equalList(h, run, h.segments(leader), "a long run is stored whole")
	for _, i := range list(1, 99, 255, 256, 268) {
		page, err := h.b.ListSegments(h.ctx, orders, 0, run[i].BaseOffset, 2)
		h.ok(err, "segments can be listed")
		equalList(h, run[i:i+2], page, "each segment of a run is found by its offset")
		h.is(h.b.AddSegment(h.ctx, segment(run[i].BaseOffset+1, run[i].BaseOffset+2), metastore.Unfenced), metastore.ErrConflict,
			"each segment of a run keeps out one that overlaps it")
	}
}

func runOfLargestSegments(h *harness) {
	h.setUp(1)
	run := neighbours(leader, 0, 60)
	for i := range run { // JSON spells each of these characters in six bytes.
		run[i].ID, run[i].Bucket, run[i].Key = strings.Repeat("\x01", 255), strings.Repeat("\x02", 255), strings.Repeat("\x03", 1024)
	}
	h.addRun(run)
	equalList(h, run, h.segments(leader), "a run of the largest segments is stored whole")
}

func overlapStopsRun(h *harness) {
	h.setUp(3)
	for partition, offset := range list[int64](0, 15, 29) {
		key := leaderOf(int32(partition))
		stored, run := segmentOn(key, offset, offset), neighbours(key, 0, 3)
		h.addSegments(stored)
		h.is(h.a.AddSegments(h.ctx, run, metastore.Unfenced), metastore.ErrConflict, "a run that overlaps a stored segment is refused")
		equalList(h, append(run[:partition], stored), h.segments(key), "a run is stored up to its first overlap")
	}
}

func runIsFenced(h *harness) {
	h.setUp(1)
	ofDeletedTopic := h.acquire(leader, alice)
	h.deleteTopic(orders)
	run := neighbours(leader, 0, 3)
	h.is(h.a.AddSegments(h.ctx, run, metastore.Unfenced), metastore.ErrNotFound, "a run needs its topic")
	h.createTopic(orders, 1)
	h.is(h.a.AddSegments(h.ctx, neighbours(leaderOf(1), 0, 3), metastore.Unfenced), metastore.ErrNotFound, "a run needs its partition")
	deposed := h.acquire(leader, alice)
	h.is(h.a.AddSegments(h.ctx, run, ofDeletedTopic.Fence()), metastore.ErrFenced, "a fence of an earlier topic of the name adds no run")
	h.release(deposed)
	newest := h.acquire(leader, bob)
	h.is(h.a.AddSegments(h.ctx, run, deposed.Fence()), metastore.ErrFenced, "a deposed leader adds no run")
	equalList(h, nil, h.segments(leader), "a run that is refused for its fence stores nothing")
	h.ok(h.a.AddSegments(h.ctx, run, newest.Fence()), "the newest leader adds a run")
	equalList(h, run, h.segments(leader), "a run under the newest fence is stored")
}

func racingRuns(h *harness) {
	h.setUp(1)
	var want []metastore.SegmentInfo
	for round := range int64(5) {
		runOf := func(i int) []metastore.SegmentInfo { return neighbours(leader, round*100+int64(i), 3) }
		errs := race(4, func(i int) error { return h.via(i).AddSegments(h.ctx, runOf(i), metastore.Unfenced) })
		want = append(want, runOf(h.winner(errs, metastore.ErrConflict, "of racing runs whose first segments overlap, one is added"))...)
	}
	equalList(h, want, h.segments(leader), "only the runs that won are stored")
}

func (e *exercises) addingRun() (exercise, error) {
	lease, err := e.newLease("", alice)
	return exercise{
		call: func(ctx context.Context, s *metastore.Store) error {
			return s.AddSegments(ctx, neighbours(lease.LeaseKey, 0, 2), lease.Fence())
		},
		applied: e.hasSegments(lease.LeaseKey, 2),
	}, err
}
