package cockroach

import "github.com/metastore/metastore/backends/internal/pgstore"

// These statements are fenced as those of writeStatements are. Raising segment_version makes a partition's
// additions and deletions take turns, where they would otherwise restart each other.

// addSegment has no grouped form. Old versions cannot join on a range of an index, so to find each
// segment's neighbour they would read its whole partition.
var addSegment = pgstore.Fenceable{
	Fenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1, high_watermark = greatest(high_watermark, @offset)
  WHERE topic = @topic AND partition_id = @partition
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
    AND EXISTS (SELECT 1 FROM {schema}partition_leases
                WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                  AND epoch = @epoch AND epoch > 0)` + pgstore.UnlessOverlapping,

	Unfenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1, high_watermark = greatest(high_watermark, @offset)
  WHERE topic = @topic AND partition_id = @partition
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)` + pgstore.UnlessOverlapping,
}

// replaceSegments leaves the partition's row alone, so that it and a stream of appends do not wait for
// each other. SERIALIZABLE orders it with any write to the same segments.
var replaceSegments = pgstore.Fenceable{
	Fenced: rewriteLastSegment + `
  AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
  AND EXISTS (SELECT 1 FROM {schema}partition_leases
              WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                AND epoch = @epoch AND epoch > 0)
RETURNING partition_id`,

	Unfenced: rewriteLastSegment + `
  AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)
RETURNING partition_id`,
}

// rewriteLastSegment begins replaceSegments. Its count restates driver.PlaceReplacement: the old segments
// leave no gap, so if all are stored then no other is in their range.
const rewriteLastSegment = `
UPDATE {schema}segments
SET base_offset = @base_offset, segment_id = @segment_id, record_count = @record_count, size_bytes = @size_bytes,
    bucket = @bucket, object_key = @object_key, created_at = coalesce(@created_at, created_at)
WHERE topic = @topic AND partition_id = @partition AND end_offset = @end_offset
  AND @count = (SELECT count(*) FROM (
    SELECT base_offset, end_offset, segment_id, record_count, size_bytes, bucket, object_key FROM {schema}segments
    WHERE topic = @topic AND partition_id = @partition AND end_offset BETWEEN @base_offset AND @end_offset
    INTERSECT
    SELECT unnest(@base_offsets), unnest(@end_offsets), unnest(@segment_ids), unnest(@record_counts),
           unnest(@sizes), unnest(@buckets), unnest(@object_keys)) matched)`

// deleteReplaced deletes the segments that lie inside the merged one. Stored segments never overlap, so
// there are such segments only if replaceSegments has just applied.
const deleteReplaced = `
DELETE FROM {schema}segments
WHERE topic = @topic AND partition_id = @partition AND end_offset >= @base_offset AND end_offset < @end_offset
  AND EXISTS (SELECT 1 FROM {schema}segments
              WHERE topic = @topic AND partition_id = @partition AND end_offset = @end_offset AND base_offset = @base_offset)`

var deleteSegments = pgstore.Fenceable{
	Fenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1
  WHERE topic = @topic AND partition_id = @partition
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
    AND EXISTS (SELECT 1 FROM {schema}partition_leases
                WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                  AND epoch = @epoch AND epoch > 0)
  RETURNING 1
)` + deleteInTurn,

	Unfenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1
  WHERE topic = @topic AND partition_id = @partition
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)
  RETURNING 1
)` + deleteInTurn,
}

const deleteInTurn = `, gone AS (
  DELETE FROM {schema}segments
  WHERE topic = @topic AND partition_id = @partition AND end_offset < @offset AND EXISTS (SELECT 1 FROM turn)
  ORDER BY end_offset LIMIT @limit
  RETURNING end_offset
)`
