package pgstore

import (
	"context"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

// takeTurn orders the changes to a partition's segments. The inner SELECT sees the statement's
// snapshot and the UPDATE the latest row, so the versions agree only if the snapshot still shows
// every segment.
const takeTurn = `
  UPDATE {schema}partitions SET segment_version = segment_version + 1
  WHERE topic = $1 AND partition_id = $3 AND {guard}
    AND segment_version = (SELECT segment_version FROM {schema}partitions WHERE topic = $1 AND partition_id = $3)`

var addSegment = guard(12, `
WITH turn AS (`+takeTurn+`
    AND coalesce((SELECT base_offset FROM {schema}segments WHERE topic = $1 AND partition_id = $3 AND end_offset >= $5
                  ORDER BY end_offset LIMIT 1) > $6::int8, true)
  RETURNING topic, partition_id
)
INSERT INTO {schema}segments (topic, partition_id, `+sqlstore.SegmentColumns+`)
SELECT topic, partition_id, $5::int8, $6::int8, $7::text, $8::int8, $9::int8, $10::text, $11::text,
       coalesce($12::int8, $4::int8, {write_time})
FROM turn RETURNING 1`)

// AddSegment implements metastore.MetadataStore.
func (b *Backend) AddSegment(ctx context.Context, s metastore.SegmentInfo, fence metastore.Fence) error {
	key := metastore.LeaseKey{Topic: s.Topic, Partition: s.Partition}
	return driver.Retry(ctx, func() error {
		statement, args := b.bind(addSegment, key, fence,
			s.BaseOffset, s.EndOffset, s.ID, s.RecordCount, s.SizeBytes, s.Bucket, s.Key, sqlstore.Millis(s.CreatedAt))
		if added, err := b.exec(ctx, statement, args...); added || err != nil {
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

// trimStep wraps a dialect's DeleteSegments. It selects the count, or no row if it had no turn.
func trimStep(deleteSegments string) guarded {
	return guard(6, `
WITH turn AS (`+takeTurn+` RETURNING 1), gone AS (`+deleteSegments+`)
SELECT (SELECT count(*) FROM gone) FROM turn`)
}

// DeleteSegmentsBefore implements metastore.MetadataStore.
func (b *Backend) DeleteSegmentsBefore(ctx context.Context, topic string, partition int32, offset int64, fence metastore.Fence) (total int, err error) {
	key := metastore.LeaseKey{Topic: topic, Partition: partition}
	for deleted := b.dialect.Step; deleted == b.dialect.Step; total += deleted {
		err := driver.Retry(ctx, func() error {
			statement, args := b.bind(b.trim, key, fence, offset, b.dialect.Step)
			counts, err := sqlstore.Collect(ctx, b.run, sqlstore.Value[int], statement, args...)
			if err != nil {
				return err
			}
			if len(counts) == 0 {
				return b.refusal(ctx, key, fence)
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
