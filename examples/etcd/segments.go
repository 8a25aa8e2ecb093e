package etcd

import (
	"context"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// AddSegment reads only the first segment that ends at or after the new one's start. Any segment
// that a rival adds over the new one has its key in the span that was read, and so fails the guard.
func (b *backend) AddSegment(ctx context.Context, segment metastore.SegmentInfo, fence metastore.Fence) error {
	segment.CreatedAt = driver.OrNow(segment.CreatedAt, b.now())
	return b.transact(ctx, func(tx *txn) error {
		if err := tx.checkFence(segment.Topic, segment.Partition, fence); err != nil {
			return err
		}
		next, err := tx.segmentsFrom(segment.Topic, segment.Partition, segment.BaseOffset, 1)
		if err != nil {
			return err
		}
		if store, err := driver.PlaceSegment(segment, next); !store {
			return err
		}
		return tx.put(segmentKey(segment.Topic, segment.Partition, segment.EndOffset), segment)
	})
}

func (b *backend) ListSegments(ctx context.Context, topic string, partition int32, from int64, limit int) (list []metastore.SegmentInfo, err error) {
	err = b.transact(ctx, func(tx *txn) error {
		if _, err := tx.topicOf(topic, partition); err != nil {
			return err
		}
		list, err = tx.segmentsFrom(topic, partition, from, limit)
		return err
	})
	return list, err
}

func (b *backend) DeleteSegmentsBefore(ctx context.Context, topic string, partition int32, offset int64, fence metastore.Fence) (int, error) {
	return b.transactAndCount(ctx, func(tx *txn) error {
		if err := tx.checkFence(topic, partition, fence); err != nil {
			return err
		}
		tx.delete(span{segmentKey(topic, partition, 0), segmentKey(topic, partition, offset)})
		return nil
	})
}

// segmentsFrom reads up to limit (0: all) of the segments with EndOffset >= from.
func (tx *txn) segmentsFrom(topic string, partition int32, from int64, limit int) ([]metastore.SegmentInfo, error) {
	all := under(key(segments, topic, number(partition)))
	return scan[metastore.SegmentInfo](tx, span{segmentKey(topic, partition, from), all.end}, limit)
}
