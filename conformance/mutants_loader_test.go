package conformance

import (
	"context"
	"slices"

	ms "github.com/metastore/metastore"
)

type loader struct{ *broken }

func (l loader) LoadSegments(_ context.Context, run []ms.SegmentInfo, f ms.Fence) (int, error) {
	return l.load(run, f)
}

// addEach adds a run's segments up to the first that is refused, and returns how many it added.
func (b *broken) addEach(run []ms.SegmentInfo, f ms.Fence) int {
	for i, s := range run {
		if b.sound.addSegment(s, f) != nil {
			return i
		}
	}
	return len(run)
}

var loaderMutants = []mutant{
	{"LoadRaisesTheWatermark", "SegmentRuns/RunIsStoredAsSingleSegmentsAre", "leaves the watermark alone", func(b *broken) {
		b.load = func(run []ms.SegmentInfo, f ms.Fence) (int, error) { return b.addEach(run, f), b.raisePast(run[0], f) }
	}},
	{"LoadCountsWhatDidNotFitOneWrite", "SegmentRuns/RunLongerThanAWriteOrAPage", "stored whole", func(b *broken) {
		b.load = func(run []ms.SegmentInfo, f ms.Fence) (int, error) {
			b.addEach(run[:min(len(run), 100)], f)
			return len(run), nil
		}
	}},
	{"LoadPassesOverAnOverlap", "SegmentRuns/OverlapStopsARun", "overlaps a stored segment is refused", func(b *broken) {
		b.load = func(run []ms.SegmentInfo, f ms.Fence) (int, error) {
			b.addEach(slices.DeleteFunc(slices.Clone(run), func(s ms.SegmentInfo) bool { return len(b.within(s)) > 0 }), f)
			return len(run), nil
		}
	}},
	{"LoadIsNotFenced", "SegmentRuns/RunIsFenced", "adds no run", func(b *broken) {
		b.load = func(run []ms.SegmentInfo, _ ms.Fence) (int, error) { return b.addEach(run, ms.Unfenced), nil }
	}},
}
