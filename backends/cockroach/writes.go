package cockroach

import "github.com/metastore/metastore/backends/internal/pgstore"

// In each fenced statement, the two EXISTS restate driver.CheckFence. They need no lock: at SERIALIZABLE
// a write cannot commit after a grant or a sweep has changed what it read.
//
// Commit, Raise and Release return a column, not a constant, so that the server can commit in one phase.
var writeStatements = pgstore.WriteStatements{
	Commit: pgstore.Fenceable{
		Fenced: `
INSERT INTO {schema}consumer_offsets (topic, consumer_group, partition_id, committed_offset, metadata, committed_at)
SELECT @topic, @group, @partition, @offset, @metadata, coalesce(@clock, {write_time})
WHERE EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
  AND EXISTS (SELECT 1 FROM {schema}partition_leases
              WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                AND epoch = @epoch AND epoch > 0)
ON CONFLICT (consumer_group, topic, partition_id) DO UPDATE
SET committed_offset = excluded.committed_offset, metadata = excluded.metadata, committed_at = excluded.committed_at
RETURNING partition_id`,

		Unfenced: `
INSERT INTO {schema}consumer_offsets (topic, consumer_group, partition_id, committed_offset, metadata, committed_at)
SELECT @topic, @group, @partition, @offset, @metadata, coalesce(@clock, {write_time})
WHERE EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)
  AND EXISTS (SELECT 1 FROM {schema}partitions WHERE topic = @topic AND partition_id = @partition)
ON CONFLICT (consumer_group, topic, partition_id) DO UPDATE
SET committed_offset = excluded.committed_offset, metadata = excluded.metadata, committed_at = excluded.committed_at
RETURNING partition_id`,
	},

	Raise: pgstore.Fenceable{
		Fenced: `
UPDATE {schema}partitions SET high_watermark = greatest(high_watermark, @offset)
WHERE topic = @topic AND partition_id = @partition
  AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
  AND EXISTS (SELECT 1 FROM {schema}partition_leases
              WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                AND epoch = @epoch AND epoch > 0)
RETURNING partition_id`,

		Unfenced: `
UPDATE {schema}partitions SET high_watermark = greatest(high_watermark, @offset)
WHERE topic = @topic AND partition_id = @partition
  AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)
RETURNING partition_id`,
	},

	Release: pgstore.Fenceable{
		Fenced: `
UPDATE {schema}partition_leases SET leader_agent_id = '', agent_incarnation = 0, lease_expires_at = 0
WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
  AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
  AND EXISTS (SELECT 1 FROM {schema}partition_leases
              WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                AND epoch = @epoch AND epoch > 0)
RETURNING partition_id`,
	},

	// Raising segment_version makes the changes to a partition's segments take turns.
	//
	// The test of base_offset restates the rule for overlaps in driver.PlaceSegment.
	AddSegment: pgstore.Fenceable{
		Fenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1
  WHERE topic = @topic AND partition_id = @partition
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
    AND EXISTS (SELECT 1 FROM {schema}partition_leases
                WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                  AND epoch = @epoch AND epoch > 0)
    AND coalesce((SELECT base_offset FROM {schema}segments
                  WHERE topic = @topic AND partition_id = @partition AND end_offset >= @base_offset
                  ORDER BY end_offset LIMIT 1) > @end_offset, true)
  RETURNING topic, partition_id
)
INSERT INTO {schema}segments
  (topic, partition_id, base_offset, end_offset, segment_id, record_count, size_bytes, bucket, object_key, created_at)
SELECT topic, partition_id, @base_offset, @end_offset, @segment_id, @record_count, @size_bytes, @bucket, @object_key,
       coalesce(@created_at, @clock, {write_time})
FROM turn RETURNING 1`,

		Unfenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1
  WHERE topic = @topic AND partition_id = @partition
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)
    AND coalesce((SELECT base_offset FROM {schema}segments
                  WHERE topic = @topic AND partition_id = @partition AND end_offset >= @base_offset
                  ORDER BY end_offset LIMIT 1) > @end_offset, true)
  RETURNING topic, partition_id
)
INSERT INTO {schema}segments
  (topic, partition_id, base_offset, end_offset, segment_id, record_count, size_bytes, bucket, object_key, created_at)
SELECT topic, partition_id, @base_offset, @end_offset, @segment_id, @record_count, @size_bytes, @bucket, @object_key,
       coalesce(@created_at, @clock, {write_time})
FROM turn RETURNING 1`,
	},

	DeleteSegments: pgstore.Fenceable{
		Fenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1
  WHERE topic = @topic AND partition_id = @partition
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
    AND EXISTS (SELECT 1 FROM {schema}partition_leases
                WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                  AND epoch = @epoch AND epoch > 0)
  RETURNING 1
), gone AS (
  DELETE FROM {schema}segments
  WHERE topic = @topic AND partition_id = @partition AND end_offset < @offset AND EXISTS (SELECT 1 FROM turn)
  ORDER BY end_offset LIMIT @limit
  RETURNING 1
)
SELECT (SELECT count(*) FROM gone) FROM turn`,

		Unfenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1
  WHERE topic = @topic AND partition_id = @partition
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)
  RETURNING 1
), gone AS (
  DELETE FROM {schema}segments
  WHERE topic = @topic AND partition_id = @partition AND end_offset < @offset AND EXISTS (SELECT 1 FROM turn)
  ORDER BY end_offset LIMIT @limit
  RETURNING 1
)
SELECT (SELECT count(*) FROM gone) FROM turn`,
	},
}
