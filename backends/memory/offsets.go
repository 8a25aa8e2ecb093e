package memory

import (
	"context"
	"maps"
	"slices"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

func (b *backend) CommitOffset(_ context.Context, offset metastore.ConsumerOffset, fence metastore.Fence) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	t, err := b.fencedTopic(offset.Topic, offset.Partition, fence)
	if err != nil {
		return err
	}
	offset.CommittedAt = b.now()
	t.offsets[driver.OffsetKey(offset)] = offset
	return nil
}

func (b *backend) ListConsumerOffsets(_ context.Context, filter metastore.OffsetFilter) ([]metastore.ConsumerOffset, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var offsets []metastore.ConsumerOffset
	for _, t := range b.topics {
		for _, offset := range t.offsets {
			if driver.OffsetMatches(filter, offset) {
				offsets = append(offsets, offset)
			}
		}
	}
	slices.SortFunc(offsets, driver.CompareOffsets)
	return offsets, nil
}

func (b *backend) DeleteConsumerGroup(_ context.Context, group string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, t := range b.topics {
		maps.DeleteFunc(t.offsets, func(key metastore.LeaseKey, _ metastore.ConsumerOffset) bool {
			return key.ConsumerGroup == group
		})
	}
	return nil
}

var _ metastore.OffsetDeleter = (*backend)(nil)

func (b *backend) DeleteConsumerOffsets(_ context.Context, group, topic string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if t := b.topics[topic]; t != nil {
		maps.DeleteFunc(t.offsets, func(key metastore.LeaseKey, _ metastore.ConsumerOffset) bool {
			return key.ConsumerGroup == group
		})
	}
	return nil
}
