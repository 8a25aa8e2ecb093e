package metastore

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"
)

// searchPage is how many segments each read of a search asks for. A page that holds the boundary
// ends the search, which saves its last few reads.
const searchPage = 16

// FindSegmentForTime returns a partition's first segment with CreatedAt >= at, or [ErrNotFound]. It
// takes times to rise with offsets, and makes a logarithmic number of reads on any backend. Where they
// do not rise, it may return a later segment that is new enough, or none.
func (s *Store) FindSegmentForTime(ctx context.Context, topic string, partition int32, at time.Time) (SegmentInfo, error) {
	key := LeaseKey{Topic: topic, Partition: partition}
	c := call{"FindSegmentForTime", key.describe, cmp.Or(checkKey(key), checkTime("at", at))}
	return query(ctx, s, c, func(ctx context.Context) (SegmentInfo, error) {
		return searchByTime(normalizeTime(at), func(from int64) ([]SegmentInfo, error) {
			page, err := s.backend.ListSegments(ctx, topic, partition, from, searchPage)
			return normalizeAll(page, normalizeSegment), err
		})
	})
}

// searchByTime doubles its stride until it has passed the segment sought, and then bisects. Every
// segment that ends before low is too old. Once the search is bounded, the first segment that ends at
// or after high is new enough, or there is none.
func searchByTime(at time.Time, read func(from int64) ([]SegmentInfo, error)) (SegmentInfo, error) {
	var low, high, stride int64
	bounded := false
	for from := low; ; {
		page, err := read(from)
		if err != nil {
			return SegmentInfo{}, err
		}
		first := slices.IndexFunc(page, func(s SegmentInfo) bool { return !s.CreatedAt.Before(at) })
		switch {
		case first > 0 || first == 0 && page[0].BaseOffset <= low || first == 0 && from == low:
			return page[first], nil
		case first == 0 || len(page) == 0 && from > low:
			high, bounded = from, true
		case len(page) < searchPage || page[len(page)-1].EndOffset == math.MaxInt64:
			return SegmentInfo{}, fmt.Errorf("%w: no segment was created at or after %s", ErrNotFound, at.Format(time.RFC3339Nano))
		default:
			low = page[len(page)-1].EndOffset + 1
			stride = max(min(stride, math.MaxInt64/2)*2, low-page[0].BaseOffset)
			bounded = bounded && low <= high // The log has grown if the page ran past high.
		}
		if from = low + min(stride, math.MaxInt64-low); bounded {
			from = low + (high-low)/2
		}
	}
}
