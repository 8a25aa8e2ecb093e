package cockroach

import (
	"github.com/metastore/metastore/backends/internal/pgstore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
)

// These statements look each key up through a join hint, since a scan of the table would conflict
// with every other lease's writes. Rows are written by UPSERT, which reads nothing more.

const (
	keyColumns = `unnest($1::text[]) AS topic, unnest($2::text[]) AS consumer_group, unnest($3::int8[]) AS partition_id`
	keys       = `(SELECT ` + keyColumns + `) k`
	topicOfKey = `
INNER LOOKUP JOIN {schema}topics t ON t.name = k.topic AND NOT t.deleting AND t.partition_count > k.partition_id`
	leaseOfKey = ` LOOKUP JOIN {schema}partition_leases l
  ON l.topic = k.topic AND l.consumer_group = k.consumer_group AND l.partition_id = k.partition_id`
	clock = `coalesce($4::int8, {write_time})`

	storeChosen = `, stored AS (
  UPSERT INTO {schema}partition_leases
    (topic, consumer_group, partition_id, epoch, acquired_at, lease_expires_at, leader_agent_id, agent_incarnation)
  SELECT topic, consumer_group, partition_id, epoch, acquired_at, expires, $5::text, incarnation FROM chosen RETURNING 1
)
SELECT topic, consumer_group, partition_id, epoch, acquired_at, expires, topic_id FROM chosen`
)

var leaseStatements = pgstore.LeaseStatements{
	Renew: `
WITH chosen AS (
  SELECT k.*, t.topic_id, l.epoch, l.acquired_at, greatest(l.lease_expires_at, ` + clock + ` + $6::int8) AS expires,
         l.agent_incarnation AS incarnation
  FROM ` + keys + topicOfKey + ` INNER` + leaseOfKey + `
  WHERE l.lease_expires_at > ` + clock + ` AND l.agent_incarnation = (SELECT incarnation FROM {schema}agents WHERE agent_id = $5::text)
)` + storeChosen,

	// The server plans a statement anew at each call, and this one has less to plan. Returning only
	// columns lets it commit in one phase.
	RenewOne: `
UPDATE {schema}partition_leases l SET lease_expires_at = greatest(l.lease_expires_at, ` + clock + ` + $6::int8)
FROM {schema}topics t
WHERE l.topic = $1 AND l.consumer_group = $2 AND l.partition_id = $3 AND t.name = $1 AND NOT t.deleting
  AND l.lease_expires_at > ` + clock + ` AND l.agent_incarnation = (SELECT incarnation FROM {schema}agents WHERE agent_id = $5)
RETURNING l.topic, l.consumer_group, l.partition_id, l.epoch, l.acquired_at, l.lease_expires_at, t.topic_id`,

	Read: `
SELECT k.*, ` + sqlstore.LeaseColumns + ` FROM ` + keys + topicOfKey + ` LEFT` + leaseOfKey,

	Grant: `
WITH chosen AS (
  SELECT k.topic, k.consumer_group, k.partition_id, t.topic_id, greatest(k.epoch, t.base_epoch) + 1 AS epoch,
         ` + clock + ` AS acquired_at, ` + clock + ` + $6::int8 AS expires, $7::int8 AS incarnation
  FROM (SELECT ` + keyColumns + `, unnest($8::text[]) AS topic_id, unnest($9::int8[]) AS epoch, unnest($10::int8[]) AS expires) k` +
		topicOfKey + ` LEFT` + leaseOfKey + `
  WHERE t.topic_id = k.topic_id AND coalesce(l.epoch, 0) = k.epoch AND coalesce(l.lease_expires_at, 0) = k.expires
    AND EXISTS (SELECT 1 FROM {schema}agents WHERE agent_id = $5::text AND incarnation = $7::int8)
)` + storeChosen,
}
