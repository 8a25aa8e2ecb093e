package postgres

import "github.com/metastore/metastore/backends/internal/pgstore"

var pinStatements = pgstore.PinStatements{
	// Set locks the partition's row as an unfenced write does, so that a sweep cannot miss the pin.
	Set: `
INSERT INTO {schema}metastore_pins (consumer_group, topic, partition_id, topic_id, name)
SELECT @group, @topic, @partition, topic_id, @name FROM {schema}topics
WHERE name = @topic AND NOT deleting AND {lock_timeout}
  AND EXISTS (SELECT 1 FROM {schema}partitions WHERE topic = @topic AND partition_id = @partition FOR KEY SHARE)
ON CONFLICT (consumer_group, topic, partition_id) DO UPDATE SET topic_id = excluded.topic_id, name = excluded.name
RETURNING partition_id`,

	// Select looks each pin's topic up in a subquery, since a join could scan all topics.
	Select: `
SELECT p.topic, p.consumer_group, p.partition_id::int8, p.name FROM {schema}metastore_pins p
WHERE p.topic_id = (SELECT t.topic_id FROM {schema}topics t WHERE t.name = p.topic AND NOT t.deleting)`,

	Sweep: `
WITH found AS (
  SELECT ctid FROM {schema}metastore_pins
  WHERE topic = @topic AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND deleting FOR UPDATE)
  LIMIT @limit FOR UPDATE
), gone AS (DELETE FROM {schema}metastore_pins WHERE ctid = ANY (ARRAY(SELECT ctid FROM found)))
SELECT count(*) FROM found`,
}
