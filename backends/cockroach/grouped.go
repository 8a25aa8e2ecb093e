package cockroach

import "github.com/metastore/metastore/backends/internal/pgstore"

// withAllowed begins each grouped statement with the writes that may apply, and so restates
// driver.CheckFence. All the writes are concurrent, so where several have one key any order among
// them is right.
const withAllowed = `
WITH allowed AS (
  SELECT k.*
  FROM (SELECT unnest(@topics) AS topic, unnest(@groups) AS consumer_group, unnest(@partitions) AS partition_id,
               unnest(@topic_ids) AS topic_id, unnest(@epochs) AS epoch, unnest(@unfenced) AS unfenced,
               unnest(@offsets) AS next_offset, unnest(@metadata) AS metadata, generate_series(1, array_length(@topics, 1)) AS place) k
  INNER LOOKUP JOIN {schema}topics t ON t.name = k.topic AND NOT t.deleting AND t.partition_count > k.partition_id
  LEFT LOOKUP JOIN {schema}partition_leases l
    ON l.topic = k.topic AND l.consumer_group = k.consumer_group AND l.partition_id = k.partition_id
  WHERE k.unfenced OR t.topic_id = k.topic_id AND l.epoch = k.epoch AND l.epoch > 0
)`

var groupedStatements = pgstore.GroupedStatements{
	// Old versions can neither skip a locked row nor time out on one. Nobody waits for a transaction
	// of low priority: a reader pushes it into the future, and a writer aborts it.
	Begin: `BEGIN ISOLATION LEVEL SERIALIZABLE, PRIORITY LOW`,

	Commit: withAllowed + `, written AS (
  UPSERT INTO {schema}consumer_offsets (topic, consumer_group, partition_id, committed_offset, metadata, committed_at)
  SELECT DISTINCT ON (topic, consumer_group, partition_id)
         topic, consumer_group, partition_id, next_offset, metadata, coalesce(@clock, {write_time})
  FROM allowed ORDER BY topic, consumer_group, partition_id, place DESC
  RETURNING 1
)
SELECT place FROM allowed`,

	Raise: withAllowed + `, written AS (
  UPSERT INTO {schema}partitions (topic, partition_id, high_watermark)
  SELECT k.topic, k.partition_id, greatest(p.high_watermark, k.highest)
  FROM (SELECT topic, partition_id, max(next_offset) AS highest FROM allowed GROUP BY topic, partition_id) k
  INNER LOOKUP JOIN {schema}partitions p ON p.topic = k.topic AND p.partition_id = k.partition_id
  RETURNING 1
)
SELECT place FROM allowed`,

	Release: withAllowed + `, written AS (
  UPSERT INTO {schema}partition_leases (topic, consumer_group, partition_id, leader_agent_id, agent_incarnation, lease_expires_at)
  SELECT DISTINCT topic, consumer_group, partition_id, '', 0, 0 FROM allowed
  RETURNING 1
)
SELECT place FROM allowed`,
}
