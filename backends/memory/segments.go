package memory

import (
	"context"
	"slices"
	"sort"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

func (b *backend) AddSegment(_ context.Context, segment metastore.SegmentInfo, fence metastore.Fence) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	t, err := b.fencedTopic(segment.Topic, segment.Partition, fence)
	if err != nil {
		return err
	}
	segments := t.segments[segment.Partition]
	at := firstEndingFrom(segments, segment.BaseOffset)
	if store, err := driver.PlaceSegment(segment, segments[at:]); !store {
		return err
	}
	segment.CreatedAt = driver.OrNow(segment.CreatedAt, b.now())
	t.segments[segment.Partition] = slices.Insert(segments, at, segment)
	return nil
}

func (b *backend) ListSegments(_ context.Context, name string, partition int32, from int64, limit int) ([]metastore.SegmentInfo, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t, err := b.topicOf(name, partition)
	if err != nil {
		return nil, err
	}
	segments := t.segments[partition]
	segments = segments[firstEndingFrom(segments, from):]
	if limit > 0 {
		segments = segments[:min(limit, len(segments))]
	}
	return slices.Clone(segments), nil
}

func (b *backend) DeleteSegmentsBefore(_ context.Context, name string, partition int32, offset int64, fence metastore.Fence) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t, err := b.fencedTopic(name, partition, fence)
	if err != nil {
		return 0, err
	}
	n := firstEndingFrom(t.segments[partition], offset)
	t.segments[partition] = slices.Delete(t.segments[partition], 0, n)
	return n, nil
}

// firstEndingFrom returns the index of the first segment with EndOffset >= offset.
func firstEndingFrom(segments []metastore.SegmentInfo, offset int64) int {
	return sort.Search(len(segments), func(i int) bool { return segments[i].EndOffset >= offset })
}
