package postgres

import (
	"github.com/metastore/metastore/backends/internal/pgstore"
)

// grouped wraps the write of the rows of the CTE named allowed, which are those whose guard holds.
// It locks as a single write does, but skips a row that is locked instead of waiting for it. All the
// writes are concurrent, so where several have one key any order among them is right.
func grouped(write string) string {
	return `
WITH allowed AS (
  SELECT k.* FROM unnest(` + keyArrays + `,
    (SELECT $5::text[]), (SELECT $6::int8[]), (SELECT $7::bool[]), (SELECT $8::int8[]), (SELECT $9::text[]))
    WITH ORDINALITY AS k (topic, consumer_group, partition_id, topic_id, epoch, unfenced, next_offset, metadata, position)
  WHERE {patience} AND coalesce($4::int8, 0) IS NOT NULL AND CASE
    WHEN (SELECT k.unfenced OR topic_id = k.topic_id FROM {schema}topics WHERE name = k.topic AND NOT deleting) IS NOT TRUE THEN false
    WHEN k.unfenced THEN (
      SELECT true FROM {schema}partitions WHERE topic = k.topic AND partition_id = k.partition_id {lock_exists} SKIP LOCKED)
    ELSE (
      SELECT true FROM {schema}partition_leases l WHERE ` + leaseRow + ` AND l.epoch = k.epoch AND l.epoch > 0 {lock} SKIP LOCKED)
  END
), written AS (` + write + `)
SELECT position FROM allowed`
}

const byKey = `topic COLLATE "C", consumer_group COLLATE "C", partition_id`

var groupedStatements = pgstore.GroupedStatements{
	Commit: grouped(`
  INSERT INTO {schema}consumer_offsets (topic, consumer_group, partition_id, committed_offset, metadata, committed_at)
  SELECT DISTINCT ON (` + byKey + `) topic, consumer_group, partition_id, next_offset, metadata, (SELECT coalesce($4::int8, {write_time}))
  FROM allowed ORDER BY ` + byKey + `, position DESC
  ON CONFLICT (consumer_group, topic, partition_id) DO UPDATE
  SET committed_offset = excluded.committed_offset, metadata = excluded.metadata, committed_at = excluded.committed_at`),

	// The row is locked first, so that the upsert cannot put back one that a sweep has deleted.
	Raise: grouped(`
  INSERT INTO {schema}partitions AS p (topic, partition_id, high_watermark)
  SELECT k.* FROM (SELECT topic COLLATE "C", partition_id, max(next_offset) FROM allowed GROUP BY 1, 2 ORDER BY 1, 2) k,
    LATERAL (SELECT 1 FROM {schema}partitions WHERE topic = k.topic AND partition_id = k.partition_id {lock}) present
  ON CONFLICT (topic, partition_id) DO UPDATE SET high_watermark = greatest(p.high_watermark, excluded.high_watermark)`),

	Release: grouped(`
  INSERT INTO {schema}partition_leases (topic, consumer_group, partition_id)
  SELECT DISTINCT topic, consumer_group, partition_id FROM allowed
  ON CONFLICT (topic, consumer_group, partition_id) DO UPDATE SET leader_agent_id = '', agent_incarnation = 0, lease_expires_at = 0`),
}
