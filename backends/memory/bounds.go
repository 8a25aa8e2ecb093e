package memory

import (
	"context"
	"maps"
	"slices"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

var _ metastore.BoundsLister = (*backend)(nil)

func (b *backend) ListBounds(_ context.Context, topic string) (all []metastore.Bounds, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	names := []string{topic}
	if topic == "" {
		names = slices.Sorted(maps.Keys(b.topics))
	} else if b.topics[topic] == nil {
		return nil, driver.ErrNoTopic
	}
	for _, name := range names {
		t := b.topics[name]
		for id := range t.PartitionCount {
			bounds := metastore.Bounds{Topic: name, Partition: id, StartOffset: t.starts[id], HighWatermark: t.watermarks[id]}
			if segments := t.segments[id]; len(segments) > 0 {
				bounds.FirstSegment, bounds.HasSegments = segments[0].BaseOffset, true
			}
			all = append(all, bounds)
		}
	}
	return all, nil
}
