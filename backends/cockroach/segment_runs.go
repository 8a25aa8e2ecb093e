package cockroach

import "github.com/metastore/metastore/backends/internal/pgstore"

// loadSegments is fenced, and takes its turn, as addSegment does.
var loadSegments = pgstore.Fenceable{
	Fenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1
  WHERE topic = @topic AND partition_id = @partition
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
    AND EXISTS (SELECT 1 FROM {schema}partition_leases
                WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                  AND epoch = @epoch AND epoch > 0)` + pgstore.LoadInTurn,

	Unfenced: `
WITH turn AS (
  UPDATE {schema}partitions SET segment_version = segment_version + 1
  WHERE topic = @topic AND partition_id = @partition
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)` + pgstore.LoadInTurn,
}
