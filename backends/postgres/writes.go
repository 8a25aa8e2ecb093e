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

	AddSegment:      addSegment,
	LoadSegments:    loadSegments,
	ReplaceSegments: replaceSegments,
	DeleteSegments:  deleteSegments,
}
