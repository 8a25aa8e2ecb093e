package cockroach

import "github.com/metastore/metastore/backends/internal/pgstore"

var pinStatements = pgstore.PinStatements{
	Set: `
UPSERT INTO {schema}metastore_pins (consumer_group, topic, partition_id, topic_id, name)
SELECT @group, @topic, @partition, topic_id, @name FROM {schema}topics
WHERE name = @topic AND NOT deleting AND partition_count > @partition
RETURNING partition_id`,

	// Select looks each pin's topic up through a join hint, since another plan could scan all topics.
	Select: `
SELECT p.topic, p.consumer_group, p.partition_id::int8, p.name FROM {schema}metastore_pins p
INNER LOOKUP JOIN {schema}topics t ON t.name = p.topic
WHERE t.topic_id = p.topic_id AND NOT t.deleting`,

	Sweep: `
WITH gone AS (
  DELETE FROM {schema}metastore_pins
  WHERE topic = @topic AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND deleting)
  ORDER BY consumer_group, partition_id LIMIT @limit RETURNING 1
)
SELECT count(*) FROM gone`,
}
