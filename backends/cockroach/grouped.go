package cockroach

import (
	"github.com/metastore/metastore/backends/internal/pgstore"
)

// grouped wraps the write of the rows of the CTE named allowed, which are those whose guard holds.
// All the writes are concurrent, so where several have one key any order among them is right.
func grouped(write string) string {
	return `
WITH allowed AS (
  SELECT k.* FROM (
    SELECT ` + keyColumns + `, unnest($5::text[]) AS topic_id, unnest($6::int8[]) AS epoch, unnest($7::bool[]) AS unfenced,
           unnest($8::int8[]) AS next_offset, unnest($9::text[]) AS metadata, generate_series(1, array_length($1::text[], 1)) AS place
  ) k` + topicOfKey + ` LEFT` + leaseOfKey + `
  WHERE ` + clock + ` IS NOT NULL AND (k.unfenced OR t.topic_id = k.topic_id AND l.epoch = k.epoch AND l.epoch > 0)
), written AS (` + write + ` RETURNING 1)
SELECT place FROM allowed`
}

var groupedStatements = pgstore.GroupedStatements{
	// Old versions can neither skip a locked row nor time out on one. Nobody waits for a transaction
	// of low priority: a reader pushes it into the future, and a writer aborts it.
	Begin: `BEGIN PRIORITY LOW`,

	Commit: grouped(`
  UPSERT INTO {schema}consumer_offsets (topic, consumer_group, partition_id, committed_offset, metadata, committed_at)
  SELECT DISTINCT ON (topic, consumer_group, partition_id) topic, consumer_group, partition_id, next_offset, metadata, ` + clock + `
  FROM allowed ORDER BY topic, consumer_group, partition_id, place DESC`),

	Raise: grouped(`
  UPSERT INTO {schema}partitions (topic, partition_id, high_watermark)
  SELECT k.topic, k.partition_id, greatest(p.high_watermark, k.highest)
  FROM (SELECT topic, partition_id, max(next_offset) AS highest FROM allowed GROUP BY topic, partition_id) k
  INNER LOOKUP JOIN {schema}partitions p ON p.topic = k.topic AND p.partition_id = k.partition_id`),

	Release: grouped(`
  UPSERT INTO {schema}partition_leases (topic, consumer_group, partition_id, leader_agent_id, agent_incarnation, lease_expires_at)
  SELECT DISTINCT topic, consumer_group, partition_id, '', 0, 0 FROM allowed`),
}
