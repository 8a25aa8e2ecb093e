package cockroach

import (
	"github.com/metastore/metastore/backends/internal/pgstore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
)

// leaseStatements have high priority, so that a caller's transaction cannot hold them up, and
// they need no form that skips locked rows. Those for many keys write their rows by UPSERT, because an
// UPDATE would join the table a second time.
var leaseStatements = pgstore.LeaseStatements{
	// Renew restates driver.Term.Live, and the renewal in driver.Acquire.
	Renew: pgstore.Locking{Statement: pgstore.Statement{Priority: pgstore.HighWritePriority, SQL: `
WITH chosen AS (
  SELECT k.*, t.topic_id, l.epoch, l.acquired_at, l.agent_incarnation,
         greatest(l.lease_expires_at, coalesce(@clock, {write_time}) + @ttl) AS expires
  FROM (SELECT unnest(@topics) AS topic, unnest(@groups) AS consumer_group, unnest(@partitions) AS partition_id) k
  JOIN {schema}topics t ON t.name = k.topic AND NOT t.deleting AND t.partition_count > k.partition_id
  JOIN {schema}partition_leases l
    ON l.topic = k.topic AND l.consumer_group = k.consumer_group AND l.partition_id = k.partition_id
  WHERE l.lease_expires_at > coalesce(@clock, {write_time})
    AND l.agent_incarnation = (SELECT incarnation FROM {schema}agents WHERE agent_id = @agent)
), stored AS (
  UPSERT INTO {schema}partition_leases
    (topic, consumer_group, partition_id, epoch, acquired_at, lease_expires_at, leader_agent_id, agent_incarnation)
  SELECT topic, consumer_group, partition_id, epoch, acquired_at, expires, @agent, agent_incarnation FROM chosen
  RETURNING 1
)
SELECT topic, consumer_group, partition_id, epoch, acquired_at, expires, topic_id FROM chosen`}},

	// RenewOne restates the same rules. The server plans a statement anew at each call, and this one
	// has less to plan. It returns only columns, so that the server can commit in one phase.
	RenewOne: pgstore.Statement{Priority: pgstore.HighWritePriority, SQL: `
UPDATE {schema}partition_leases l
SET lease_expires_at = greatest(l.lease_expires_at, coalesce(@clock, {write_time}) + @ttl)
FROM {schema}topics t
WHERE l.topic = @topic AND l.consumer_group = @group AND l.partition_id = @partition
  AND t.name = @topic AND NOT t.deleting
  AND l.lease_expires_at > coalesce(@clock, {write_time})
  AND l.agent_incarnation = (SELECT incarnation FROM {schema}agents WHERE agent_id = @agent)
RETURNING l.epoch, l.acquired_at, l.lease_expires_at, t.topic_id`},

	// Unblock deletes nothing, since no topic has such a name. On 19.2 a transaction that has not tried to
	// write queues behind whoever waits for a row already, whatever its priority.
	Unblock: `DELETE FROM public.topics WHERE name > ' ' AND name < '!'`,

	Read: pgstore.Statement{Priority: pgstore.HighReadPriority, SQL: `
SELECT k.*, ` + sqlstore.LeaseColumns + `,
       coalesce((SELECT incarnation FROM {schema}agents WHERE agent_id = @agent), 0)
FROM (SELECT unnest(@topics) AS topic, unnest(@groups) AS consumer_group, unnest(@partitions) AS partition_id) k
JOIN {schema}topics t ON t.name = k.topic AND NOT t.deleting AND t.partition_count > k.partition_id
LEFT JOIN {schema}partition_leases l
  ON l.topic = k.topic AND l.consumer_group = k.consumer_group AND l.partition_id = k.partition_id`},

	// Grant restates the times of a new term in driver.Acquire, which has decided the rest.
	Grant: pgstore.Locking{Statement: pgstore.Statement{Priority: pgstore.HighWritePriority, SQL: `
WITH chosen AS (
  SELECT k.topic, k.consumer_group, k.partition_id, t.topic_id, k.next_epoch AS epoch,
         coalesce(@clock, {write_time}) AS acquired_at, coalesce(@clock, {write_time}) + @ttl AS expires
  FROM (SELECT unnest(@topics) AS topic, unnest(@groups) AS consumer_group, unnest(@partitions) AS partition_id,
               unnest(@topic_ids) AS topic_id, unnest(@epochs) AS epoch, unnest(@expiries) AS expires,
               unnest(@next_epochs) AS next_epoch) k
  JOIN {schema}topics t ON t.name = k.topic AND NOT t.deleting AND t.partition_count > k.partition_id
  LEFT JOIN {schema}partition_leases l
    ON l.topic = k.topic AND l.consumer_group = k.consumer_group AND l.partition_id = k.partition_id
  WHERE t.topic_id = k.topic_id AND coalesce(l.epoch, 0) = k.epoch AND coalesce(l.lease_expires_at, 0) <= k.expires
    AND t.base_epoch < k.next_epoch
    AND EXISTS (SELECT 1 FROM {schema}agents WHERE agent_id = @agent AND incarnation = @incarnation)
), stored AS (
  UPSERT INTO {schema}partition_leases
    (topic, consumer_group, partition_id, epoch, acquired_at, lease_expires_at, leader_agent_id, agent_incarnation)
  SELECT topic, consumer_group, partition_id, epoch, acquired_at, expires, @agent, @incarnation FROM chosen
  RETURNING 1
)
SELECT topic, consumer_group, partition_id, epoch, acquired_at, expires, topic_id FROM chosen`}},

	Release: pgstore.Statement{Priority: pgstore.HighWritePriority, SQL: withAllowed("") + releaseAllowed},
}
