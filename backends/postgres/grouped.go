package postgres

import "github.com/metastore/metastore/backends/internal/pgstore"

// withAllowed begins each grouped statement with the writes that may apply, and so restates
// driver.CheckFence. It locks as a single write does, but skips a row that is locked instead of waiting
// for it. All the writes are concurrent, so where several have one key any order among them is right.
const withAllowed = `
WITH allowed AS (
  SELECT k.*
  FROM unnest((SELECT @topics), (SELECT @groups), (SELECT @partitions), (SELECT @topic_ids), (SELECT @epochs),
              (SELECT @unfenced), (SELECT @offsets), (SELECT @metadata)) WITH ORDINALITY
       AS k (topic, consumer_group, partition_id, topic_id, epoch, unfenced, next_offset, metadata, position)
  WHERE {lock_timeout} AND CASE
    WHEN (SELECT k.unfenced OR topic_id = k.topic_id FROM {schema}topics WHERE name = k.topic AND NOT deleting) IS NOT TRUE THEN false
    WHEN k.unfenced THEN (
      SELECT true FROM {schema}partitions WHERE topic = k.topic AND partition_id = k.partition_id FOR KEY SHARE SKIP LOCKED)
    ELSE (
      SELECT true FROM {schema}partition_leases l
      WHERE l.topic = k.topic AND l.consumer_group = k.consumer_group AND l.partition_id = k.partition_id
        AND l.epoch = k.epoch AND l.epoch > 0 FOR NO KEY UPDATE SKIP LOCKED)
  END
)`

var groupedStatements = pgstore.GroupedStatements{
	Commit: withAllowed + `, written AS (
  INSERT INTO {schema}consumer_offsets (topic, consumer_group, partition_id, committed_offset, metadata, committed_at)
  SELECT DISTINCT ON (topic COLLATE "C", consumer_group COLLATE "C", partition_id)
         topic, consumer_group, partition_id, next_offset, metadata, (SELECT coalesce(@clock, {write_time}))
  FROM allowed ORDER BY topic COLLATE "C", consumer_group COLLATE "C", partition_id, position DESC
  ON CONFLICT (consumer_group, topic, partition_id) DO UPDATE
  SET committed_offset = excluded.committed_offset, metadata = excluded.metadata, committed_at = excluded.committed_at
)
SELECT position FROM allowed`,

	// The partition's row is locked first, so that the upsert cannot put back one that a sweep has deleted.
	Raise: withAllowed + `, written AS (
  INSERT INTO {schema}partitions AS p (topic, partition_id, high_watermark)
  SELECT k.* FROM (SELECT topic COLLATE "C", partition_id, max(next_offset) FROM allowed GROUP BY 1, 2 ORDER BY 1, 2) k,
    LATERAL (SELECT 1 FROM {schema}partitions WHERE topic = k.topic AND partition_id = k.partition_id FOR NO KEY UPDATE) present
  ON CONFLICT (topic, partition_id) DO UPDATE SET high_watermark = greatest(p.high_watermark, excluded.high_watermark)
)
SELECT position FROM allowed`,

	Release: withAllowed + `, written AS (
  INSERT INTO {schema}partition_leases (topic, consumer_group, partition_id)
  SELECT DISTINCT topic, consumer_group, partition_id FROM allowed
  ON CONFLICT (topic, consumer_group, partition_id) DO UPDATE SET leader_agent_id = '', agent_incarnation = 0, lease_expires_at = 0
)
SELECT position FROM allowed`,

	AddSegment: addSegments,
}
