package etcd

import (
	"context"
	"slices"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// maxOperations is how many operations etcd allows in a transaction by default.
const maxOperations = 128

func (b *backend) CommitOffset(ctx context.Context, offset metastore.ConsumerOffset, fence metastore.Fence) error {
	return b.transact(ctx, func(tx *txn) error {
		if err := tx.checkFence(offset.Topic, offset.Partition, fence); err != nil {
			return err
		}
		offset.CommittedAt = b.now()
		return tx.put(offsetKey(driver.OffsetKey(offset)), offset)
	})
}

func (b *backend) ListConsumerOffsets(ctx context.Context, filter metastore.OffsetFilter) (list []metastore.ConsumerOffset, err error) {
	prefix := key(offsets)
	if filter.Topic != "" {
		prefix += key(filter.Topic)
		if filter.ConsumerGroup != "" {
			prefix += key(filter.ConsumerGroup)
			if filter.Partition != nil {
				prefix += key(number(*filter.Partition))
			}
		}
	}
	err = b.transact(ctx, func(tx *txn) error {
		list, err = scan[metastore.ConsumerOffset](tx, under(prefix), 0)
		return err
	})
	list = slices.DeleteFunc(list, func(o metastore.ConsumerOffset) bool { return !driver.OffsetMatches(filter, o) })
	slices.SortFunc(list, driver.CompareOffsets)
	return list, err
}

// DeleteConsumerOffsets implements metastore.OffsetDeleter.
func (b *backend) DeleteConsumerOffsets(ctx context.Context, group, topic string) error {
	return b.transact(ctx, func(tx *txn) error {
		tx.delete(under(key(offsets, topic, group)))
		return nil
	})
}

// DeleteConsumerGroup is the one write that takes several transactions and needs no guard: it
// decides nothing, and the contract lets racing commits survive it.
func (b *backend) DeleteConsumerGroup(ctx context.Context, group string) error {
	all, err := b.ListTopics(ctx)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(all, maxOperations) {
		err := b.transact(ctx, func(tx *txn) error {
			for _, topic := range some {
				tx.delete(under(key(offsets, topic.Name, group)))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
