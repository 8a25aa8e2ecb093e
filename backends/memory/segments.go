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
	return b.add(t, segment)
}

func (b *backend) AppendSegment(_ context.Context, segment metastore.SegmentInfo, fence metastore.Fence) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	t, err := b.fencedTopic(segment.Topic, segment.Partition, fence)
	if err != nil {
		return err
	}
	if err := b.add(t, segment); err != nil {
		return err
	}
	t.watermarks[segment.Partition] = max(t.watermarks[segment.Partition], segment.EndOffset+1)
	return nil
}

func (b *backend) add(t *topic, segment metastore.SegmentInfo) error {
	segments := t.segments[segment.Partition]
	at := firstEndingFrom(segments, segment.BaseOffset)
	if store, err := driver.PlaceSegment(segment, segments[at:]); !store {
		return err
	}
	segment.CreatedAt = driver.OrNow(segment.CreatedAt, b.now())
	t.segments[segment.Partition] = slices.Insert(segments, at, segment)
	return nil
}

func (b *backend) ReplaceSegments(_ context.Context, old []metastore.SegmentInfo, merged metastore.SegmentInfo, fence metastore.Fence) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	t, err := b.fencedTopic(merged.Topic, merged.Partition, fence)
	if err != nil {
		return err
	}
	segments := t.segments[merged.Partition]
	at := firstEndingFrom(segments, merged.BaseOffset)
	merged, store, err := driver.PlaceReplacement(old, merged, segments[at:])
	if store {
		t.segments[merged.Partition] = slices.Replace(segments, at, at+len(old), merged)
	}
	return err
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
	if n > 0 {
		t.starts[partition] = max(t.starts[partition], t.segments[partition][n-1].EndOffset+1)
	}
	t.segments[partition] = slices.Delete(t.segments[partition], 0, n)
	return n, nil
}

func (b *backend) StartOffset(_ context.Context, name string, partition int32) (int64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t, err := b.topicOf(name, partition)
	if err != nil {
		return 0, err
	}
	return t.starts[partition], nil
}

// firstEndingFrom returns the index of the first segment with EndOffset >= offset.
func firstEndingFrom(segments []metastore.SegmentInfo, offset int64) int {
	return sort.Search(len(segments), func(i int) bool { return segments[i].EndOffset >= offset })
}
