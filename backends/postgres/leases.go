package postgres

import (
	"github.com/metastore/metastore/backends/internal/pgstore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
)

// These statements are shaped so that their plans are good at any size of table or batch, whatever
// the statistics say. Each key is looked up in a LATERAL subquery, in the order given. Rows are
// written by an upsert, which always uses the index. The arrays come through a SELECT, which hides
// their length, so that the server keeps one plan instead of making one at each call.

const (
	keyArrays = `(SELECT $1::text[]), (SELECT $2::text[]), (SELECT $3::int4[])`
	keys      = `unnest(` + keyArrays + `) AS k (topic, consumer_group, partition_id)`
	leaseRow  = `l.topic = k.topic AND l.consumer_group = k.consumer_group AND l.partition_id = k.partition_id`

	// topicOfKey joins t. OFFSET keeps the planner from flattening it.
	topicOfKey = `LATERAL (
    SELECT topic_id, base_epoch FROM {schema}topics
    WHERE name = k.topic AND NOT deleting AND partition_count > k.partition_id OFFSET 0) t`

	// clockAfterLocks reads the time once every row of the CTE named locked is locked.
	clockAfterLocks = `clock AS (SELECT coalesce($4::int8, {write_time}) AS now FROM (SELECT count(*) FROM locked) waited)`

	returnLease = `
RETURNING l.topic, l.consumer_group, l.partition_id, l.epoch, l.acquired_at, l.lease_expires_at,
          (SELECT topic_id FROM {schema}topics WHERE name = l.topic)`
)

var leaseStatements = pgstore.LeaseStatements{
	Renew: `
WITH locked AS (
  SELECT k.*, l.lease_expires_at FROM ` + keys + `, ` + topicOfKey + `, LATERAL (
    SELECT l.lease_expires_at FROM {schema}partition_leases l WHERE ` + leaseRow + ` AND t.topic_id IS NOT NULL
    AND l.agent_incarnation = (SELECT incarnation FROM {schema}agents WHERE agent_id = $5) {lock}) l
), ` + clockAfterLocks + `
INSERT INTO {schema}partition_leases AS l (topic, consumer_group, partition_id, lease_expires_at)
SELECT topic, consumer_group, partition_id, greatest(lease_expires_at, now + $6) FROM locked, clock WHERE lease_expires_at > now
ON CONFLICT (topic, consumer_group, partition_id) DO UPDATE SET lease_expires_at = excluded.lease_expires_at` + returnLease,

	Read: `
SELECT k.*, ` + sqlstore.LeaseColumns + `
FROM ` + keys + ` CROSS JOIN ` + topicOfKey + `
LEFT JOIN LATERAL (SELECT * FROM {schema}partition_leases l WHERE ` + leaseRow + ` OFFSET 0) l ON true`,

	Seed: `
INSERT INTO {schema}partition_leases (topic, consumer_group, partition_id)
SELECT k.* FROM ` + keys + `, ` + topicOfKey + `, LATERAL (
  SELECT 1 FROM {schema}partitions WHERE topic = k.topic AND partition_id = k.partition_id AND t.topic_id IS NOT NULL {lock_exists}) p
ON CONFLICT DO NOTHING`,

	Grant: `
WITH locked AS (
  SELECT k.topic, k.consumer_group, k.partition_id, greatest(k.epoch, t.base_epoch) + 1 AS epoch
  FROM unnest(` + keyArrays + `, (SELECT $8::text[]), (SELECT $9::int8[]), (SELECT $10::int8[]))
       AS k (topic, consumer_group, partition_id, topic_id, epoch, lease_expires_at), ` + topicOfKey + `, LATERAL (
    SELECT 1 FROM {schema}partition_leases l WHERE ` + leaseRow + ` AND t.topic_id = k.topic_id
    AND l.epoch = k.epoch AND l.lease_expires_at = k.lease_expires_at {lock}) l
  WHERE EXISTS (SELECT 1 FROM {schema}agents WHERE agent_id = $5 AND incarnation = $7 {lock_exists})
), ` + clockAfterLocks + `
INSERT INTO {schema}partition_leases AS l
  (topic, consumer_group, partition_id, epoch, leader_agent_id, agent_incarnation, acquired_at, lease_expires_at)
SELECT topic, consumer_group, partition_id, epoch, $5, $7, now, now + $6 FROM locked, clock
ON CONFLICT (topic, consumer_group, partition_id) DO UPDATE
SET epoch = excluded.epoch, leader_agent_id = excluded.leader_agent_id, agent_incarnation = excluded.agent_incarnation,
    acquired_at = excluded.acquired_at, lease_expires_at = excluded.lease_expires_at` + returnLease,
}
