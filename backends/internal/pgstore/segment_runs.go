package pgstore

import (
	"context"

	"github.com/metastore/metastore"
)

var _ metastore.SegmentLoader = (*Backend)(nil)

// LoadInTurn completes WriteStatements.LoadSegments, after the conditions of an UPDATE named turn. Its own
// condition restates driver.PlaceSegment's test for an overlap, for the whole span of the run.
const LoadInTurn = `
    AND coalesce((SELECT base_offset > @end_offset
                  FROM {schema}segments WHERE topic = @topic AND partition_id = @partition AND end_offset >= @base_offset
                  ORDER BY end_offset LIMIT 1), true)
  RETURNING 1
), added AS (
  INSERT INTO {schema}segments
    (topic, partition_id, base_offset, end_offset, segment_id, record_count, size_bytes, bucket, object_key, created_at)
  SELECT @topic, @partition, base_offset, end_offset, segment_id, record_count, size_bytes, bucket, object_key,
         coalesce(created_at, @clock, {write_time})
  FROM (SELECT unnest(@base_offsets) AS base_offset, unnest(@end_offsets) AS end_offset, unnest(@segment_ids) AS segment_id,
               unnest(@record_counts) AS record_count, unnest(@sizes) AS size_bytes, unnest(@buckets) AS bucket,
               unnest(@object_keys) AS object_key, unnest(@creation_times) AS created_at) run
  WHERE EXISTS (SELECT 1 FROM turn)
  RETURNING 1
)
SELECT 1 FROM turn`

// LoadSegments implements metastore.SegmentLoader.
func (b *Backend) LoadSegments(ctx context.Context, run []metastore.SegmentInfo, fence metastore.Fence) (int, error) {
	statement, args := b.dialect.Writes.LoadSegments.bind(leadershipOf(run[0]), fence,
		withSegments(run, named{"base_offset": run[0].BaseOffset, "end_offset": run[len(run)-1].EndOffset, "clock": b.clock()}))
	if loaded, err := b.exec(ctx, statement, args); !loaded {
		return 0, err
	}
	return len(run), nil
}
