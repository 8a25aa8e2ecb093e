package memory

import (
	"context"
	"slices"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

var _ metastore.SegmentLoader = (*backend)(nil)

func (b *backend) LoadSegments(_ context.Context, run []metastore.SegmentInfo, fence metastore.Fence) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	first, last := run[0], run[len(run)-1]
	t, err := b.fencedTopic(first.Topic, first.Partition, fence)
	if err != nil {
		return 0, err
	}
	segments := t.segments[first.Partition]
	at := firstEndingFrom(segments, first.BaseOffset)
	if at < len(segments) && segments[at].BaseOffset <= last.EndOffset {
		return 0, nil
	}
	now := b.now()
	segments = slices.Insert(segments, at, run...)
	for i, s := range run {
		segments[at+i].CreatedAt = driver.OrNow(s.CreatedAt, now)
	}
	t.segments[first.Partition] = segments
	return len(run), nil
}
