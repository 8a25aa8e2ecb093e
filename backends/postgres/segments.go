package postgres

import "github.com/metastore/metastore/backends/internal/pgstore"

// These statements are fenced as those of writeStatements are. Each raises segment_version, which orders
// the changes to a partition's segments. Where a statement compares two versions, the inner SELECT sees
// its snapshot and the other the latest row, so they agree only if the snapshot still shows every segment.

var addSegment = pgstore.Fenceable{
	Fenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1, high_watermark = greatest(high_watermark, @offset)
  WHERE topic = @topic AND partition_id = @partition
    AND {lock_timeout}
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
    AND EXISTS (SELECT 1 FROM {schema}partition_leases
                WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                  AND epoch = @epoch AND epoch > 0 FOR NO KEY UPDATE)
    AND segment_version = (SELECT segment_version FROM {schema}partitions WHERE topic = @topic AND partition_id = @partition)` + pgstore.UnlessOverlapping,

	Unfenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1, high_watermark = greatest(high_watermark, @offset)
  WHERE topic = @topic AND partition_id = @partition
    AND {lock_timeout}
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)
    AND segment_version = (SELECT segment_version FROM {schema}partitions WHERE topic = @topic AND partition_id = @partition)` + pgstore.UnlessOverlapping,
}

// addSegments is addSegment for a group. It leaves out a repeat, and a partition whose row is locked.
// The upsert finds each row by its key, where the plan of a join could scan the table.
const addSegments = withAllowed + `, placed AS (
  SELECT topic, partition_id, next_offset, position FROM allowed k
  WHERE (SELECT segment_version FROM {schema}partitions WHERE topic = k.topic AND partition_id = k.partition_id FOR NO KEY UPDATE SKIP LOCKED)
      = (SELECT segment_version FROM {schema}partitions WHERE topic = k.topic AND partition_id = k.partition_id)
    AND coalesce((SELECT base_offset FROM {schema}segments
                  WHERE topic = k.topic AND partition_id = k.partition_id AND end_offset >= (@base_offsets)[position]
                  ORDER BY end_offset LIMIT 1) > (@end_offsets)[position], true)
), raised AS (
  INSERT INTO {schema}partitions AS p (topic, partition_id, high_watermark)
  SELECT topic, partition_id, max(next_offset) FROM placed GROUP BY topic, partition_id
  ON CONFLICT (topic, partition_id) DO UPDATE
  SET segment_version = p.segment_version + 1, high_watermark = greatest(p.high_watermark, excluded.high_watermark)
), added AS (
  INSERT INTO {schema}segments
    (topic, partition_id, base_offset, end_offset, segment_id, record_count, size_bytes, bucket, object_key, created_at)
  SELECT topic, partition_id, (@base_offsets)[position], (@end_offsets)[position], (@segment_ids)[position],
         (@record_counts)[position], (@sizes)[position], (@buckets)[position], (@object_keys)[position],
         coalesce((@creation_times)[position], (SELECT coalesce(@clock, {write_time})))
  FROM placed
)
SELECT position FROM placed`

// replaceSegments compares no versions, so that a stream of appends cannot starve it. It locks the old
// segments instead, which shows their latest state.
var replaceSegments = pgstore.Fenceable{
	Fenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1
  WHERE topic = @topic AND partition_id = @partition
    AND {lock_timeout}
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
    AND EXISTS (SELECT 1 FROM {schema}partition_leases
                WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                  AND epoch = @epoch AND epoch > 0 FOR NO KEY UPDATE)
  RETURNING 1
)` + replaceInTurn,

	Unfenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1
  WHERE topic = @topic AND partition_id = @partition
    AND {lock_timeout}
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)
  RETURNING 1
)` + replaceInTurn,
}

// replaceInTurn completes replaceSegments. Its count restates driver.PlaceReplacement: the old segments
// leave no gap, so if all are stored then no other is in their range.
const replaceInTurn = `, matched AS (
  SELECT 1 FROM {schema}segments
  WHERE topic = @topic AND partition_id = @partition AND end_offset BETWEEN @base_offset AND @end_offset AND EXISTS (SELECT 1 FROM turn)
    AND (base_offset, end_offset, segment_id, record_count, size_bytes, bucket, object_key) IN (
      SELECT * FROM unnest(@base_offsets, @end_offsets, @segment_ids, @record_counts, @sizes, @buckets, @object_keys))
  FOR UPDATE
), merged AS (
  UPDATE {schema}segments
  SET base_offset = @base_offset, segment_id = @segment_id, record_count = @record_count, size_bytes = @size_bytes,
      bucket = @bucket, object_key = @object_key, created_at = coalesce(@created_at, created_at)
  WHERE topic = @topic AND partition_id = @partition AND end_offset = @end_offset AND (SELECT count(*) FROM matched) = @count
  RETURNING 1
), gone AS (
  DELETE FROM {schema}segments
  WHERE topic = @topic AND partition_id = @partition AND end_offset >= @base_offset AND end_offset < @end_offset
    AND EXISTS (SELECT 1 FROM merged)
)
SELECT 1 FROM merged`

var deleteSegments = pgstore.Fenceable{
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
)` + deleteInTurn,

	Unfenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1
  WHERE topic = @topic AND partition_id = @partition
    AND {lock_timeout}
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)
    AND segment_version = (SELECT segment_version FROM {schema}partitions WHERE topic = @topic AND partition_id = @partition)
  RETURNING 1
)` + deleteInTurn,
}

const deleteInTurn = `, gone AS (
  DELETE FROM {schema}segments WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM {schema}segments
    WHERE topic = @topic AND partition_id = @partition AND end_offset < @offset AND EXISTS (SELECT 1 FROM turn)
    ORDER BY end_offset LIMIT @limit))
  RETURNING end_offset
)`
