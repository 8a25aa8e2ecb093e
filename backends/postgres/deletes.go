package postgres

// These deletions select their rows first, to lock them in order, which a bare DELETE would not. They
// count the rows found, since one that changed while they waited is left for the next step.
//
// A sweep also locks the topic's row, so that two sweepers take turns. Segments need no order, because
// nobody else can reach them once the partitions are gone.
const (
	sweepPartitions = `
WITH found AS (
  SELECT ctid FROM {schema}partitions
  WHERE topic = @topic AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND deleting FOR UPDATE)
  ORDER BY partition_id LIMIT @limit FOR UPDATE
), gone AS (DELETE FROM {schema}partitions WHERE ctid = ANY (ARRAY(SELECT ctid FROM found)))
SELECT count(*) FROM found`

	sweepLeases = `
WITH found AS (
  SELECT ctid FROM {schema}partition_leases
  WHERE topic = @topic AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND deleting FOR UPDATE)
  ORDER BY consumer_group, partition_id LIMIT @limit FOR UPDATE
), gone AS (DELETE FROM {schema}partition_leases WHERE ctid = ANY (ARRAY(SELECT ctid FROM found)))
SELECT count(*) FROM found`

	sweepOffsets = `
WITH found AS (
  SELECT ctid FROM {schema}consumer_offsets
  WHERE topic = @topic AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND deleting FOR UPDATE)
  ORDER BY consumer_group, partition_id LIMIT @limit FOR UPDATE
), gone AS (DELETE FROM {schema}consumer_offsets WHERE ctid = ANY (ARRAY(SELECT ctid FROM found)))
SELECT count(*) FROM found`

	sweepSegments = `
WITH found AS (
  SELECT ctid FROM {schema}segments
  WHERE topic = @topic AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND deleting FOR UPDATE)
  LIMIT @limit FOR UPDATE
), gone AS (DELETE FROM {schema}segments WHERE ctid = ANY (ARRAY(SELECT ctid FROM found)))
SELECT count(*) FROM found`

	sweepStartOffsets = `
WITH found AS (
  SELECT ctid FROM {schema}metastore_start_offsets
  WHERE topic = @topic AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND deleting FOR UPDATE)
  LIMIT @limit FOR UPDATE
), gone AS (DELETE FROM {schema}metastore_start_offsets WHERE ctid = ANY (ARRAY(SELECT ctid FROM found)))
SELECT count(*) FROM found`

	deleteGroup = `
WITH found AS (
  SELECT ctid FROM {schema}consumer_offsets
  WHERE consumer_group = @group AND (@topic = '' OR topic = @topic)
  ORDER BY topic, partition_id LIMIT @limit FOR UPDATE
), gone AS (DELETE FROM {schema}consumer_offsets WHERE ctid = ANY (ARRAY(SELECT ctid FROM found)))
SELECT count(*) FROM found`
)
