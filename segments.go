package metastore

import (
	"cmp"
	"context"
	"fmt"
)

// AddSegment records a segment, under its partition's leadership fence. An overlap is
// [ErrConflict], except that repeating an identical segment (CreatedAt aside) succeeds.
func (s *Store) AddSegment(ctx context.Context, segment SegmentInfo, fence Fence) error {
	key := LeaseKey{Topic: segment.Topic, Partition: segment.Partition}
	c := call{"AddSegment", key.describe, cmp.Or(checkSegment(segment), checkFenced(key, fence))}
	return s.exec(ctx, c, func(ctx context.Context) error {
		return s.backend.AddSegment(ctx, normalizeSegment(segment), fence)
	})
}

// ListSegments returns a partition's segments with EndOffset >= from, ascending, at most limit of
// them (0: all).
func (s *Store) ListSegments(ctx context.Context, topic string, partition int32, from int64, limit int) ([]SegmentInfo, error) {
	key := LeaseKey{Topic: topic, Partition: partition}
	c := call{"ListSegments", key.describe, cmp.Or(checkKey(key), checkNotNegative("from", from), checkNotNegative("limit", limit))}
	return query(ctx, s, c, func(ctx context.Context) ([]SegmentInfo, error) {
		segments, err := s.backend.ListSegments(ctx, topic, partition, from, limit)
		return normalizeAll(segments, normalizeSegment), err
	})
}

// FindSegmentForOffset returns the segment that holds an offset. A gap is [ErrNotFound].
func (s *Store) FindSegmentForOffset(ctx context.Context, topic string, partition int32, offset int64) (SegmentInfo, error) {
	key := LeaseKey{Topic: topic, Partition: partition}
	c := call{"FindSegmentForOffset", key.describe, cmp.Or(checkKey(key), checkNotNegative("offset", offset))}
	return query(ctx, s, c, func(ctx context.Context) (SegmentInfo, error) {
		next, err := s.backend.ListSegments(ctx, topic, partition, offset, 1)
		if err != nil {
			return SegmentInfo{}, err
		}
		if len(next) == 0 || next[0].BaseOffset > offset {
			return SegmentInfo{}, fmt.Errorf("%w: no segment holds offset %d", ErrNotFound, offset)
		}
		return normalizeSegment(next[0]), nil
	})
}

// DeleteSegmentsBefore removes the segments with EndOffset < offset, under the partition's
// leadership fence, and counts them. It may work in steps; with an error, the count is of those
// known to be gone.
func (s *Store) DeleteSegmentsBefore(ctx context.Context, topic string, partition int32, offset int64, fence Fence) (int, error) {
	key := LeaseKey{Topic: topic, Partition: partition}
	c := call{"DeleteSegmentsBefore", key.describe, cmp.Or(checkFenced(key, fence), checkNotNegative("offset", offset))}
	var deleted int
	err := s.exec(ctx, c, func(ctx context.Context) (err error) {
		deleted, err = s.backend.DeleteSegmentsBefore(ctx, topic, partition, offset, fence)
		return err
	})
	return deleted, err
}

func normalizeSegment(s SegmentInfo) SegmentInfo {
	s.CreatedAt = normalizeTime(s.CreatedAt)
	return s
}
