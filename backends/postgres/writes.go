package postgres

import "github.com/metastore/metastore/backends/internal/pgstore"

// In each fenced statement, the two EXISTS restate driver.CheckFence. The second locks the lease's row,
// so that a grant comes wholly before the write or wholly after it. The lock is not FOR SHARE, which
// a deposed owner's overlapping writes could hold for ever.
//
// An unfenced statement locks or updates its partition's row. A sweep deletes partitions and leases
// first, and so cannot miss what either kind of write adds.
var writeStatements = pgstore.WriteStatements{
	Commit: pgstore.Fenceable{
		Fenced: `
INSERT INTO {schema}consumer_offsets (topic, consumer_group, partition_id, committed_offset, metadata, committed_at)
SELECT @topic, @group, @partition, @offset, @metadata, coalesce(@clock, {write_time})
WHERE {lock_timeout}
  AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
  AND EXISTS (SELECT 1 FROM {schema}partition_leases
              WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                AND epoch = @epoch AND epoch > 0 FOR NO KEY UPDATE)
ON CONFLICT (consumer_group, topic, partition_id) DO UPDATE
SET committed_offset = excluded.committed_offset, metadata = excluded.metadata, committed_at = excluded.committed_at
RETURNING partition_id`,

		Unfenced: `
INSERT INTO {schema}consumer_offsets (topic, consumer_group, partition_id, committed_offset, metadata, committed_at)
SELECT @topic, @group, @partition, @offset, @metadata, coalesce(@clock, {write_time})
WHERE {lock_timeout}
  AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)
  AND EXISTS (SELECT 1 FROM {schema}partitions WHERE topic = @topic AND partition_id = @partition FOR KEY SHARE)
ON CONFLICT (consumer_group, topic, partition_id) DO UPDATE
SET committed_offset = excluded.committed_offset, metadata = excluded.metadata, committed_at = excluded.committed_at
RETURNING partition_id`,
	},

	Raise: pgstore.Fenceable{
		Fenced: `
UPDATE {schema}partitions SET high_watermark = greatest(high_watermark, @offset)
WHERE topic = @topic AND partition_id = @partition
  AND {lock_timeout}
  AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
  AND EXISTS (SELECT 1 FROM {schema}partition_leases
              WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                AND epoch = @epoch AND epoch > 0 FOR NO KEY UPDATE)
RETURNING partition_id`,

		Unfenced: `
UPDATE {schema}partitions SET high_watermark = greatest(high_watermark, @offset)
WHERE topic = @topic AND partition_id = @partition
  AND {lock_timeout}
  AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)
RETURNING partition_id`,
	},

	Release: pgstore.Fenceable{
		Fenced: `
UPDATE {schema}partition_leases SET leader_agent_id = '', agent_incarnation = 0, lease_expires_at = 0
WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
  AND {lock_timeout}
  AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
  AND EXISTS (SELECT 1 FROM {schema}partition_leases
              WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                AND epoch = @epoch AND epoch > 0 FOR NO KEY UPDATE)
RETURNING partition_id`,
	},

	// Raising segment_version orders the changes to a partition's segments. The inner SELECT sees the
	// statement's snapshot and the UPDATE the latest row, so the versions agree only if the snapshot
	// still shows every segment.
	//
	// The test of base_offset restates the rule for overlaps in driver.PlaceSegment.
	AddSegment: pgstore.Fenceable{
		Fenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1
  WHERE topic = @topic AND partition_id = @partition
    AND {lock_timeout}
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
    AND EXISTS (SELECT 1 FROM {schema}partition_leases
                WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                  AND epoch = @epoch AND epoch > 0 FOR NO KEY UPDATE)
    AND segment_version = (SELECT segment_version FROM {schema}partitions WHERE topic = @topic AND partition_id = @partition)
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
    AND {lock_timeout}
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)
    AND segment_version = (SELECT segment_version FROM {schema}partitions WHERE topic = @topic AND partition_id = @partition)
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
    AND {lock_timeout}
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
    AND EXISTS (SELECT 1 FROM {schema}partition_leases
                WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                  AND epoch = @epoch AND epoch > 0 FOR NO KEY UPDATE)
    AND segment_version = (SELECT segment_version FROM {schema}partitions WHERE topic = @topic AND partition_id = @partition)
  RETURNING 1
), gone AS (
  DELETE FROM {schema}segments WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM {schema}segments
    WHERE topic = @topic AND partition_id = @partition AND end_offset < @offset AND EXISTS (SELECT 1 FROM turn)
    ORDER BY end_offset LIMIT @limit))
  RETURNING 1
)
SELECT (SELECT count(*) FROM gone) FROM turn`,

		Unfenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1
  WHERE topic = @topic AND partition_id = @partition
    AND {lock_timeout}
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)
    AND segment_version = (SELECT segment_version FROM {schema}partitions WHERE topic = @topic AND partition_id = @partition)
  RETURNING 1
), gone AS (
  DELETE FROM {schema}segments WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM {schema}segments
    WHERE topic = @topic AND partition_id = @partition AND end_offset < @offset AND EXISTS (SELECT 1 FROM turn)
    ORDER BY end_offset LIMIT @limit))
  RETURNING 1
)
SELECT (SELECT count(*) FROM gone) FROM turn`,
	},
}
