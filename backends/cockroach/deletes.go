package cockroach

// These deletions each remove a limited number of rows, so that no transaction grows large.
const (
	sweepPartitions = `
WITH gone AS (
  DELETE FROM {schema}partitions
  WHERE topic = @topic AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND deleting)
  ORDER BY partition_id LIMIT @limit RETURNING 1
)
SELECT count(*) FROM gone`

	sweepLeases = `
WITH gone AS (
  DELETE FROM {schema}partition_leases
  WHERE topic = @topic AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND deleting)
  ORDER BY consumer_group, partition_id LIMIT @limit RETURNING 1
)
SELECT count(*) FROM gone`

	sweepOffsets = `
WITH gone AS (
  DELETE FROM {schema}consumer_offsets
  WHERE topic = @topic AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND deleting)
  ORDER BY partition_id LIMIT @limit RETURNING 1
)
SELECT count(*) FROM gone`

	sweepSegments = `
WITH gone AS (
  DELETE FROM {schema}segments
  WHERE topic = @topic AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND deleting)
  ORDER BY partition_id, end_offset LIMIT @limit RETURNING 1
)
SELECT count(*) FROM gone`

	sweepStartOffsets = `
WITH gone AS (
  DELETE FROM {schema}metastore_start_offsets
  WHERE topic = @topic AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND deleting)
  ORDER BY partition_id LIMIT @limit RETURNING 1
)
SELECT count(*) FROM gone`

	deleteGroup = `
WITH gone AS (
  DELETE FROM {schema}consumer_offsets
  WHERE consumer_group = @group AND (@topic = '' OR topic = @topic)
  ORDER BY topic, partition_id LIMIT @limit RETURNING 1
)
SELECT count(*) FROM gone`
)
