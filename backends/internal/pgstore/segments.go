package pgstore

import (
	"context"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

// AddSegment implements metastore.MetadataStore.
func (b *Backend) AddSegment(ctx context.Context, s metastore.SegmentInfo, fence metastore.Fence) error {
	key := metastore.LeaseKey{Topic: s.Topic, Partition: s.Partition}
	return driver.Retry(ctx, func() error {
		statement, args := b.dialect.Writes.AddSegment.bind(key, fence, named{
			"base_offset": s.BaseOffset, "end_offset": s.EndOffset, "segment_id": s.ID, "record_count": s.RecordCount,
			"size_bytes": s.SizeBytes, "bucket": s.Bucket, "object_key": s.Key, "created_at": sqlstore.Millis(s.CreatedAt), "clock": b.clock(),
		})
		if added, err := b.exec(ctx, statement, args); added || err != nil {
			return err
		}
		next, err := b.Segments(ctx, s.Topic, s.Partition, s.BaseOffset, 1)
		if err != nil {
			return err
		}
		// The fence is judged second: if it is good now, it was good when the segment was read.
		if err := b.CheckFence(ctx, key, fence); err != nil {
			return err
		}
		if store, err := driver.PlaceSegment(s, next); !store {
			return err
		}
		return driver.ErrAgain
	})
}

// DeleteSegmentsBefore implements metastore.MetadataStore.
func (b *Backend) DeleteSegmentsBefore(ctx context.Context, topic string, partition int32, offset int64, fence metastore.Fence) (total int, err error) {
	key := metastore.LeaseKey{Topic: topic, Partition: partition}
	for deleted := b.dialect.RowsPerDelete; deleted == b.dialect.RowsPerDelete; total += deleted {
		err := driver.Retry(ctx, func() error {
			statement, args := b.dialect.Writes.DeleteSegments.bind(key, fence, named{"offset": offset, "limit": b.dialect.RowsPerDelete})
			counts, err := sqlstore.Collect(ctx, b.run, sqlstore.Value[int], statement, args)
			if err != nil {
				return err
			}
			if len(counts) == 0 {
				return b.explainRefusal(ctx, key, fence)
			}
			deleted = counts[0]
			return nil
		})
		if err != nil {
			return total, err
		}
	}
	return total, nil
}
