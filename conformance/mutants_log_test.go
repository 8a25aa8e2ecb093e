package conformance

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	ms "github.com/metastore/metastore"
	"github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/conformance/internal/segments"
)

func partitionOf(s ms.SegmentInfo) ms.LeaseKey {
	return ms.LeaseKey{Topic: s.Topic, Partition: s.Partition}
}

// raisePast raises the watermark as an append of the segment would.
func (b *broken) raisePast(s ms.SegmentInfo, f ms.Fence) error {
	return b.sound.raise(s.Topic, s.Partition, s.EndOffset+1, f)
}

// within returns the stored segments that overlap one.
func (b *broken) within(s ms.SegmentInfo) []ms.SegmentInfo {
	return harness.Where(harness.Known(b.sound.listSegments(s.Topic, s.Partition, s.BaseOffset, 0)), func(x ms.SegmentInfo) bool { return x.BaseOffset <= s.EndOffset })
}

// replaceAnything replaces whatever is stored, if it has the merged segment's bounds.
func (b *broken) replaceAnything(merged ms.SegmentInfo, f ms.Fence) error {
	if err := b.sound.replace(b.within(merged), merged, f); !errors.Is(err, ms.ErrInvalid) {
		return err
	}
	return ms.ErrConflict
}

// afterReplace has a replace that succeeds do something more.
func afterReplace(more func(b *broken, merged ms.SegmentInfo)) bug {
	return func(b *broken) {
		b.replace = func(old []ms.SegmentInfo, merged ms.SegmentInfo, f ms.Fence) error {
			err := b.sound.replace(old, merged, f)
			if err == nil {
				more(b, merged)
			}
			return err
		}
	}
}

// notingStarts keeps start offsets beside the store. After a trim, next gives the new one from the last,
// the trim's offset, and the end of what it removed, which is 0 for nothing.
func notingStarts(next func(last, before, removed int64) int64) bug {
	return func(b *broken) {
		b.trim = func(topic string, id int32, before int64, f ms.Fence) (int, error) {
			stored := harness.Known(b.sound.listSegments(topic, id, 0, 0))
			n, err := b.sound.trim(topic, id, before, f)
			removed := int64(0)
			if n > 0 {
				removed = stored[n-1].EndOffset + 1
			}
			b.notes.update(ms.LeaseKey{Topic: topic, Partition: id}, func(last int64) int64 { return next(last, before, removed) })
			return n, err
		}
		b.startOffset = func(topic string, id int32) (int64, error) {
			return b.notes.get(ms.LeaseKey{Topic: topic, Partition: id}), harness.ErrOf(b.sound.startOffset(topic, id))
		}
	}
}

// appendingAnywhere takes an append for an add and a raise, where it picks the segment's start.
func appendingAnywhere(picks func(base, watermark int64) bool) bug {
	return func(b *broken) {
		b.appendSegment = func(s ms.SegmentInfo, f ms.Fence) error {
			if !picks(s.BaseOffset, harness.Known(b.sound.getPartition(s.Topic, s.Partition)).HighWatermark) {
				return b.sound.appendSegment(s, f)
			}
			if err := b.sound.addSegment(s, f); err != nil {
				return err
			}
			return b.raisePast(s, f)
		}
	}
}

// listingInPages reads a page at a time, each from the end of the last, and keeps what that gives.
func listingInPages(size int) bug {
	return func(b *broken) {
		b.listSegments = func(topic string, id int32, from int64, limit int) (all []ms.SegmentInfo, _ error) {
			if limit > 0 {
				return b.sound.listSegments(topic, id, from, limit)
			}
			for {
				page, err := b.sound.listSegments(topic, id, from, size)
				if all = append(all, page...); len(page) < size {
					return all, err
				}
				from = page[size-1].EndOffset + 1
			}
		}
	}
}

var logMutants = []mutant{
	{"AppendStopsAtEndOffset", "Log/AppendStoresTheSegmentAndRaisesTheWatermark", "EndOffset+1: the watermark", func(b *broken) {
		b.appendSegment = func(s ms.SegmentInfo, f ms.Fence) error {
			return cmp.Or(b.sound.addSegment(s, f), b.sound.raise(s.Topic, s.Partition, s.EndOffset, f))
		}
	}},
	{"RepeatedAppendLeavesTheWatermark", "Log/RepeatedAppendStillRaisesTheWatermark", "raises the watermark", func(b *broken) {
		b.appendSegment = func(s ms.SegmentInfo, f ms.Fence) error {
			if len(b.within(s)) > 0 {
				return b.sound.addSegment(s, f)
			}
			return b.sound.appendSegment(s, f)
		}
	}},
	{"RefusedAppendRaisesTheWatermark", "Log/OverlappingAppendChangesNothing", "a refused append changes nothing", func(b *broken) {
		b.appendSegment = func(s ms.SegmentInfo, f ms.Fence) error { return cmp.Or(b.sound.addSegment(s, f), b.raisePast(s, f)) }
	}},
	{"AppendMayLeaveAGap", "Log/AppendStartsAtTheWatermark", "above the watermark is refused",
		appendingAnywhere(func(base, watermark int64) bool { return base > watermark })},
	{"AppendMayGoBelowTheWatermark", "Log/AppendStartsAtTheWatermark", "offsets that were trimmed",
		appendingAnywhere(func(base, watermark int64) bool { return base < watermark })},
	{"AppendFollowsTheLastSegment", "Log/AppendStartsAtTheWatermark", "below the watermark is refused", func(b *broken) {
		appendingAnywhere(func(base, _ int64) bool {
			return base == harness.Known(b.sound.startOffset(harness.Orders, 0)) && base > 0
		})(b)
	}},
	{"StartPassesTheWatermark", "Log/StartOffsetStopsAtTheWatermark", "nor raises the watermark: the start offset",
		notingStarts(func(last, _, removed int64) int64 { return max(last, removed) })},
	{"TrimRaisesTheWatermark", "Log/StartOffsetStopsAtTheWatermark", "nor raises the watermark: the watermark", func(b *broken) {
		b.trim = func(topic string, id int32, before int64, f ms.Fence) (int, error) {
			_ = b.sound.raise(topic, id, before, f)
			return b.sound.trim(topic, id, before, f)
		}
	}},
	{"TrimStopsAtTheWatermark", "Log/StartOffsetStopsAtTheWatermark", "was never raised", func(b *broken) {
		b.trim = func(topic string, id int32, before int64, f ms.Fence) (int, error) {
			return b.sound.trim(topic, id, min(before, harness.Known(b.sound.getPartition(topic, id)).HighWatermark), f)
		}
	}},
	{"FlushIsNotFenced", "Log/EachAppendOfAFlushHasItsOwnResult", "an old fence", func(b *broken) {
		b.appendSegment = func(s ms.SegmentInfo, _ ms.Fence) error { return b.sound.appendSegment(s, ms.Unfenced) }
	}},
	{"EndOfAWideFlushIsDropped", "Log/WideFlushIsStoredWhole", "every append", func(b *broken) {
		b.appendSegment = func(s ms.SegmentInfo, f ms.Fence) error {
			if s.Partition >= 256 {
				return nil
			}
			return b.sound.appendSegment(s, f)
		}
	}},
	{"RefusedCommitReportsSuccess", "Log/EachOfManyConcurrentWritesHasItsOwnResult", "CommitOffset", func(b *broken) {
		b.commit = func(o ms.ConsumerOffset, f ms.Fence) error {
			_ = b.sound.commit(o, f)
			return nil
		}
	}},
	{"TrimOfNothingIsNotFenced", "Segments/RetentionRemovesObjectsBeforeItTrims", "reaches no remove", func(b *broken) {
		b.trim = func(topic string, id int32, before int64, f ms.Fence) (int, error) {
			if before == 0 {
				return 0, nil
			}
			return b.sound.trim(topic, id, before, f)
		}
	}},
	{"AppendIsNotFenced", "Log/AppendAndReplaceAreFenced", "AppendSegment", func(b *broken) {
		b.appendSegment = func(s ms.SegmentInfo, _ ms.Fence) error { return b.sound.appendSegment(s, ms.Unfenced) }
	}},
	{"RepeatedReplaceIsNotFenced", "Log/AppendAndReplaceAreFenced", "ReplaceSegments that repeats", func(b *broken) {
		b.replace = func(old []ms.SegmentInfo, merged ms.SegmentInfo, f ms.Fence) error {
			if slices.Contains(b.within(merged), merged) {
				return nil
			}
			return b.sound.replace(old, merged, f)
		}
	}},
	{"ReplaceRaisesTheWatermark", "Log/ReplaceSwapsNeighboursForOne", "changes nothing else: the watermark",
		afterReplace(func(b *broken, merged ms.SegmentInfo) { _ = b.raisePast(merged, ms.Unfenced) })},
	{"ReplaceCountsAsATrim", "Log/ReplaceSwapsNeighboursForOne", "changes nothing else: the start offset", func(b *broken) {
		notingStarts(func(last, _, removed int64) int64 { return max(last, removed) })(b)
		afterReplace(func(b *broken, merged ms.SegmentInfo) { b.notes.set(partitionOf(merged), merged.EndOffset+1) })(b)
	}},
	{"ReplaceComparesOnlyOffsets", "Log/ReplaceOfAnythingElseIsAConflict", "unless exactly its old segments", func(b *broken) {
		b.replace = func(_ []ms.SegmentInfo, merged ms.SegmentInfo, f ms.Fence) error { return b.replaceAnything(merged, f) }
	}},
	{"RepeatedReplaceIsAConflict", "Log/RepeatedReplaceChangesNothing", "repeating a replace succeeds", func(b *broken) {
		b.replace = func(old []ms.SegmentInfo, merged ms.SegmentInfo, f ms.Fence) error {
			if len(b.within(merged)) != len(old) {
				return ms.ErrConflict
			}
			return b.sound.replace(old, merged, f)
		}
	}},
	{"RepeatedReplaceSetsCreatedAt", "Log/RepeatedReplaceChangesNothing", "not even CreatedAt",
		afterReplace(func(b *broken, merged ms.SegmentInfo) { _ = b.sound.replace(harness.List(merged), merged, ms.Unfenced) })},
	{"MergedTakesTheCallersCreatedAt", "Log/MergedSegmentTakesTheLastStoredCreatedAt", "the last stored segment", func(b *broken) {
		b.replace = func(old []ms.SegmentInfo, merged ms.SegmentInfo, f ms.Fence) error {
			return b.sound.replace(old, harness.Dated(merged, cmp.Or(merged.CreatedAt, old[len(old)-1].CreatedAt)), f)
		}
	}},
	{"ReplaceStopsAtAPage", "Log/LongLogIsCompactedWhileItIsListed", "wherever a backend's pages end", func(b *broken) {
		b.replace = func(old []ms.SegmentInfo, merged ms.SegmentInfo, f ms.Fence) error {
			if merged.BaseOffset/2560 != merged.EndOffset/2560 {
				return ms.ErrConflict
			}
			return b.sound.replace(old, merged, f)
		}
	}},
	{"StartIsTheTrimsOffset", "Log/StartOffsetFollowsWhatWasTrimmed", "one past the highest offset removed",
		notingStarts(func(last, before, _ int64) int64 { return max(last, before) })},
	{"StartFalls", "Log/StartOffsetFollowsWhatWasTrimmed", "never falls",
		notingStarts(func(last, _, removed int64) int64 { return cmp.Or(removed, last) })},
	{"StartOutlivesItsTopic", "Log/LogGoesWithItsTopic", "nothing of the last one's log: the start offset",
		notingStarts(func(last, _, removed int64) int64 { return max(last, removed) })},
	{"StartIsTheFirstSegments", "Log/StartOffsetFollowsWhatWasTrimmed", "0 until a segment is deleted", func(b *broken) {
		b.startOffset = func(topic string, id int32) (int64, error) {
			first, err := b.sound.listSegments(topic, id, 0, 1)
			return append(first, ms.SegmentInfo{})[0].BaseOffset, err
		}
	}},
	{"StartOfAMissingPartitionIsZero", "Log/LogGoesWithItsTopic", "StartOffset", func(b *broken) {
		b.startOffset = func(topic string, id int32) (int64, error) { return harness.Known(b.sound.startOffset(topic, id)), nil }
	}},
	{"StartIsKeptInTheHandle", "Log/LogOutlivesEveryHandle", "lose nothing: the start offset", func(b *broken) {
		b.notes = &notes{numbers: map[ms.LeaseKey]int64{}}
		notingStarts(func(last, _, removed int64) int64 { return max(last, removed) })(b)
	}},
}

var logRaceMutants = []raceMutant{
	{"AppendFenceIsCheckedFirst", "Races/LogAppends", "bob took over", "", func(b *broken) {
		b.appendSegment = func(s ms.SegmentInfo, f ms.Fence) error {
			if b.stale(f) {
				return ms.ErrFenced
			}
			return b.sound.appendSegment(s, ms.Unfenced)
		}
	}},
	{"AppendAddsAndThenRaises", "Races/LogAppends", "bob took over", "", func(b *broken) {
		b.appendSegment = func(s ms.SegmentInfo, f ms.Fence) error {
			if err := b.sound.addSegment(s, f); err != nil {
				return err
			}
			return b.raisePast(s, f)
		}
	}},
	{"AppendRaisesAndThenAdds", "Races/LogAppends", "an unfenced caller appends segment 20-29", "", func(b *broken) {
		b.appendSegment = func(s ms.SegmentInfo, f ms.Fence) error { return cmp.Or(b.raisePast(s, f), b.sound.addSegment(s, f)) }
	}},
	{"WatermarkIsCheckedFirst", "Races/LogAppends", "an unfenced caller raises the watermark to 15", "", func(b *broken) {
		appendingAnywhere(func(base, watermark int64) bool { return base == watermark })(b)
	}},
	{"RepeatedAppendChecksFirst", "Races/LogAppends", "alice deletes the segments", "", func(b *broken) {
		b.appendSegment = func(s ms.SegmentInfo, f ms.Fence) error {
			if slices.Contains(b.within(s), s) {
				return b.raisePast(s, f)
			}
			return b.sound.appendSegment(s, f)
		}
	}},
	{"ReplaceFenceIsCheckedFirst", "Races/LogCompaction", "bob took over", "", func(b *broken) {
		b.replace = func(old []ms.SegmentInfo, merged ms.SegmentInfo, f ms.Fence) error {
			if b.stale(f) {
				return ms.ErrFenced
			}
			return b.sound.replace(old, merged, ms.Unfenced)
		}
	}},
	{"OldSegmentsAreCheckedFirst", "Races/LogCompaction", "an unfenced caller replaces the segments of 0-9", "", func(b *broken) {
		b.replace = func(old []ms.SegmentInfo, merged ms.SegmentInfo, f ms.Fence) error {
			if !slices.Equal(old, b.within(merged)) {
				return b.sound.replace(old, merged, f)
			}
			return b.replaceAnything(merged, f)
		}
	}},
	{"ReplaceDeletesAndThenAdds", "Races/LogCompaction", "bob took over", "", func(b *broken) {
		b.replace = func(_ []ms.SegmentInfo, merged ms.SegmentInfo, f ms.Fence) error {
			return cmp.Or(harness.ErrOf(b.sound.trim(merged.Topic, merged.Partition, merged.EndOffset+1, f)), b.sound.addSegment(merged, f))
		}
	}},
	{"StartIsRaisedAfterTheTrim", "Races/LogCompaction", "bob took over", "", func(b *broken) {
		key := func(topic string, id int32) ms.LeaseKey {
			return ms.LeaseKey{Topic: harness.Known(b.sound.getTopic(topic)).ID, Partition: id}
		}
		b.trim = func(topic string, id int32, before int64, f ms.Fence) (int, error) {
			n, err := b.sound.trim(topic, id, before, f)
			b.notes.set(key(topic, id), harness.Known(b.sound.startOffset(topic, id)))
			return n, err
		}
		b.startOffset = func(topic string, id int32) (int64, error) { return b.notes.get(key(topic, id)), nil }
	}},
	{"TrimDeletesWhatItHadListed", "Races/LogCompaction", "an unfenced caller replaces the segments of 10-29", "", func(b *broken) {
		b.trim = func(topic string, id int32, before int64, f ms.Fence) (int, error) {
			doomed := harness.Where(harness.Known(b.sound.listSegments(topic, id, 0, 0)), func(s ms.SegmentInfo) bool { return s.EndOffset < before })
			if len(doomed) > 0 { // by its BaseOffset, which a merged segment may have taken over
				for _, s := range b.within(doomed[len(doomed)-1]) {
					before = s.EndOffset + 1
				}
			}
			return b.sound.trim(topic, id, before, f)
		}
	}},
	{"PagesOverlapAfterAReplace", "Races/LogReads", "an unfenced caller replaces the segments of 0-19", "", listingInPages(1)},
	{"PagesLeaveAGapAfterAReplace", "Races/LogReads", "an unfenced caller replaces the segments of 0-19", "", func(b *broken) {
		listingInPages(1)(b)
		paged := b.listSegments
		b.listSegments = func(topic string, id int32, from int64, limit int) ([]ms.SegmentInfo, error) {
			all, err := paged(topic, id, from, limit)
			return slices.CompactFunc(all, func(x, y ms.SegmentInfo) bool { return x.BaseOffset == y.BaseOffset }), err
		}
	}},
	{"FindFollowsAStaleIndex", "Races/LogReads", "an unfenced caller replaces the segments of 10-29", "", func(b *broken) {
		b.listSegments = func(topic string, id int32, from int64, limit int) ([]ms.SegmentInfo, error) {
			index := harness.Known(b.sound.listSegments(topic, id, from, limit))
			stored, err := b.sound.listSegments(topic, id, from, limit)
			return harness.Where(stored, func(s ms.SegmentInfo) bool {
				return slices.ContainsFunc(index, func(x ms.SegmentInfo) bool { return x.EndOffset == s.EndOffset })
			}), err
		}
	}},
	{"SegmentsAreCachedAndWatermarksAreNot", "Races/LogReads", "an unfenced caller appends segment 10-19", "", func(b *broken) {
		var cache memo[string, []ms.SegmentInfo]
		b.listSegments = func(topic string, id int32, from int64, _ int) ([]ms.SegmentInfo, error) {
			all, err := cache.through(topic, func() ([]ms.SegmentInfo, error) { return b.sound.listSegments(topic, id, 0, math.MaxInt) })
			return harness.Where(all, func(s ms.SegmentInfo) bool { return s.EndOffset >= from }), err
		}
	}},
	{"StartIsReadAfterItsTopic", "Races/LogReads", "the topic is deleted", "", func(b *broken) {
		b.startOffset = func(topic string, id int32) (int64, error) {
			err := harness.ErrOf(b.sound.getPartition(topic, id))
			return harness.Known(b.sound.startOffset(topic, id)), err
		}
	}},
}

var logResendMutants = []mutant{
	{"AppendIsResent", "LostReplies/LogAppends", "alice deletes the segments", func(b *broken) {
		b.appendSegment = func(s ms.SegmentInfo, f ms.Fence) error {
			return resentWrite(b, func() error { return b.sound.appendSegment(s, f) })
		}
	}},
	{"AppliedReplaceIsReportedAConflict", "LostReplies/LogCompaction", "alice deletes the segments", func(b *broken) {
		b.replace = func(old []ms.SegmentInfo, merged ms.SegmentInfo, f ms.Fence) error {
			return resentWrite(b, func() error { return b.sound.replace(old, merged, f) })
		}
	}},
}

func TestAReplaceBetweenThePagesOfALongListIsCaught(t *testing.T) {
	const name = "Log/LongLogIsCompactedWhileItIsListed"
	requireOutcome(t, Failed, "no gap or overlap", verdictAt(t, wiredDSN(t, func(b *broken) {
		b.wire.padding = segments.PastIndex
		listingInPages(1000)(b)
	}), name))
}

func TestAStartOffsetThatTheServerExpiresIsMissed(t *testing.T) {
	inBubble(t, "AfterASecond", func(t *testing.T) {
		expiry := time.Now().Add(time.Second)
		dsn := brokenDSN(func(b *broken) {
			b.startOffset = func(topic string, id int32) (int64, error) {
				if time.Now().After(expiry) {
					return 0, nil
				}
				return b.sound.startOffset(topic, id)
			}
		}, false)
		requireOutcome(t, Failed, "a store keeps its logs", resultOf(t, "Durability/ServerExpiresNothingWithin", dsn, configure(nil)))
	})
}
