package sqlite

import (
	"context"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

func (b *backend) AddSegment(ctx context.Context, s metastore.SegmentInfo, fence metastore.Fence) error {
	return b.write(ctx, func(tx *txn) error {
		if err := tx.CheckFence(tx.ctx, metastore.LeaseKey{Topic: s.Topic, Partition: s.Partition}, fence); err != nil {
			return err
		}
		next, err := tx.Segments(tx.ctx, s.Topic, s.Partition, s.BaseOffset, 1)
		if err != nil {
			return err
		}
		if store, err := driver.PlaceSegment(s, next); !store {
			return err
		}
		_, err = tx.exec(`
INSERT INTO segments (topic, partition_id, `+sqlstore.SegmentColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`,
			s.Topic, s.Partition, s.BaseOffset, s.EndOffset, s.ID, s.RecordCount, s.SizeBytes, s.Bucket, s.Key, driver.OrNow(s.CreatedAt, tx.Now()).UnixMilli())
		return err
	})
}

func (b *backend) DeleteSegmentsBefore(ctx context.Context, topic string, partition int32, offset int64, fence metastore.Fence) (total int, err error) {
	for deleted := stepRows; deleted == stepRows; total += deleted {
		deleted, err = writeFor(ctx, b, func(tx *txn) (int, error) {
			return tx.fenced(metastore.LeaseKey{Topic: topic, Partition: partition}, fence, `
DELETE FROM segments WHERE topic = $1 AND partition_id = $2 AND end_offset IN (
  SELECT end_offset FROM segments WHERE topic = $1 AND partition_id = $2 AND end_offset < $3 ORDER BY end_offset LIMIT $4)`,
				topic, partition, offset, stepRows)
		})
		if err != nil {
			return total, err
		}
	}
	return total, nil
}
