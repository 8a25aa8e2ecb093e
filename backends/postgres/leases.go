package postgres

import (
	"strings"

	"github.com/metastore/metastore/backends/internal/pgstore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
)

// These statements are shaped so that their plans are good at any size of table or batch, whatever
// the statistics say. Each key is looked up in a LATERAL subquery, in the order given. Rows are
// written by an upsert, which always uses the index. The arrays come through a SELECT, which hides
// their length, so that the server keeps one plan instead of making one at each call.
// OFFSET 0 keeps the planner from flattening a subquery into a join.
//
// Renew and Grant count the locked rows before they read the clock, so that they read it after any wait.
var leaseStatements = pgstore.LeaseStatements{
	// Renew restates driver.Term.Live, and the renewal in driver.Acquire.
	Renew: locking(`
WITH locked AS (
  SELECT k.*, l.lease_expires_at
  FROM unnest((SELECT @topics), (SELECT @groups), (SELECT @partitions)) AS k (topic, consumer_group, partition_id),
  LATERAL (SELECT topic_id FROM {schema}topics
           WHERE name = k.topic AND NOT deleting AND partition_count > k.partition_id OFFSET 0) t,
  LATERAL (SELECT l.lease_expires_at FROM {schema}partition_leases l
           WHERE l.topic = k.topic AND l.consumer_group = k.consumer_group AND l.partition_id = k.partition_id
             AND t.topic_id IS NOT NULL
             AND l.agent_incarnation = (SELECT incarnation FROM {schema}agents WHERE agent_id = @agent)
           FOR NO KEY UPDATE {if_locked}) l
  WHERE {lock_timeout}
), clock AS (SELECT coalesce(@clock, {write_time}) AS now FROM (SELECT count(*) FROM locked) all_locked)
INSERT INTO {schema}partition_leases AS l (topic, consumer_group, partition_id, lease_expires_at)
SELECT topic, consumer_group, partition_id, greatest(lease_expires_at, now + @ttl)
FROM locked, clock WHERE lease_expires_at > now
ON CONFLICT (topic, consumer_group, partition_id) DO UPDATE SET lease_expires_at = excluded.lease_expires_at
RETURNING l.topic, l.consumer_group, l.partition_id, l.epoch, l.acquired_at, l.lease_expires_at,
          (SELECT topic_id FROM {schema}topics WHERE name = l.topic)`),

	// RenewOne restates the same rules in a plan of fewer steps. It selects the clock only once EXISTS has the lock.
	RenewOne: pgstore.Statement{SQL: `
UPDATE {schema}partition_leases l SET lease_expires_at = greatest(l.lease_expires_at, clock.now + @ttl)
FROM (SELECT coalesce(@clock, {write_time}) AS now, topic_id FROM {schema}topics
      WHERE name = @topic AND NOT deleting AND {lock_timeout} AND EXISTS (
        SELECT 1 FROM {schema}partition_leases
        WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
          AND agent_incarnation = (SELECT incarnation FROM {schema}agents WHERE agent_id = @agent)
        FOR NO KEY UPDATE)
      OFFSET 0) clock
WHERE l.topic = @topic AND l.consumer_group = @group AND l.partition_id = @partition AND l.lease_expires_at > clock.now
RETURNING l.epoch, l.acquired_at, l.lease_expires_at, clock.topic_id`},

	Read: pgstore.Statement{SQL: `
SELECT k.*, ` + sqlstore.LeaseColumns + `,
       coalesce((SELECT incarnation FROM {schema}agents WHERE agent_id = @agent), 0)
FROM unnest((SELECT @topics), (SELECT @groups), (SELECT @partitions)) AS k (topic, consumer_group, partition_id)
CROSS JOIN
  LATERAL (SELECT topic_id, base_epoch FROM {schema}topics
           WHERE name = k.topic AND NOT deleting AND partition_count > k.partition_id OFFSET 0) t
LEFT JOIN
  LATERAL (SELECT * FROM {schema}partition_leases l
           WHERE l.topic = k.topic AND l.consumer_group = k.consumer_group AND l.partition_id = k.partition_id
           OFFSET 0) l ON true`},

	// The NOT EXISTS keeps the insert from waiting for a transaction that has changed a row which is there already.
	InsertMissing: locking(`
INSERT INTO {schema}partition_leases (topic, consumer_group, partition_id)
SELECT k.*
FROM unnest((SELECT @topics), (SELECT @groups), (SELECT @partitions)) AS k (topic, consumer_group, partition_id),
  LATERAL (SELECT topic_id FROM {schema}topics
           WHERE name = k.topic AND NOT deleting AND partition_count > k.partition_id OFFSET 0) t,
  LATERAL (SELECT 1 FROM {schema}partitions
           WHERE topic = k.topic AND partition_id = k.partition_id AND t.topic_id IS NOT NULL
           FOR KEY SHARE {if_locked}) p
WHERE {lock_timeout}
  AND NOT EXISTS (SELECT 1 FROM {schema}partition_leases l
                  WHERE l.topic = k.topic AND l.consumer_group = k.consumer_group AND l.partition_id = k.partition_id
                  OFFSET 0)
ON CONFLICT DO NOTHING`),

	// Grant restates the times of a new term in driver.Acquire, which has decided the rest. Its lock on the topic orders
	// it with RaiseBaseEpoch. That on the lease is FOR UPDATE, which a caller's transaction keeps out (callertx.go).
	Grant: locking(`
WITH locked AS (
  SELECT k.topic, k.consumer_group, k.partition_id, k.next_epoch
  FROM unnest((SELECT @topics), (SELECT @groups), (SELECT @partitions),
              (SELECT @topic_ids), (SELECT @epochs), (SELECT @expiries), (SELECT @next_epochs))
       AS k (topic, consumer_group, partition_id, topic_id, epoch, lease_expires_at, next_epoch),
  LATERAL (SELECT topic_id FROM {schema}topics
           WHERE name = k.topic AND NOT deleting AND partition_count > k.partition_id AND base_epoch < k.next_epoch
           FOR KEY SHARE {if_locked}) t,
  LATERAL (SELECT 1 FROM {schema}partition_leases l
           WHERE l.topic = k.topic AND l.consumer_group = k.consumer_group AND l.partition_id = k.partition_id
             AND t.topic_id = k.topic_id AND l.epoch = k.epoch AND l.lease_expires_at <= k.lease_expires_at
           FOR UPDATE {if_locked}) l
  WHERE EXISTS (SELECT 1 FROM {schema}agents
                WHERE agent_id = @agent AND incarnation = @incarnation AND {lock_timeout} FOR KEY SHARE)
), clock AS (SELECT coalesce(@clock, {write_time}) AS now FROM (SELECT count(*) FROM locked) all_locked)
INSERT INTO {schema}partition_leases AS l
  (topic, consumer_group, partition_id, epoch, leader_agent_id, agent_incarnation, acquired_at, lease_expires_at)
SELECT topic, consumer_group, partition_id, next_epoch, @agent, @incarnation, now, now + @ttl FROM locked, clock
ON CONFLICT (topic, consumer_group, partition_id) DO UPDATE
SET epoch = excluded.epoch, leader_agent_id = excluded.leader_agent_id, agent_incarnation = excluded.agent_incarnation,
    acquired_at = excluded.acquired_at, lease_expires_at = excluded.lease_expires_at
RETURNING l.topic, l.consumer_group, l.partition_id, l.epoch, l.acquired_at, l.lease_expires_at,
          (SELECT topic_id FROM {schema}topics WHERE name = l.topic)`),

	// Release waits a moment for each row in turn, where a grouped release would skip it.
	Release: pgstore.Statement{SQL: `
WITH allowed AS (
  SELECT k.* FROM ` + groupedWrites("") + `,
  LATERAL (SELECT 1 FROM {schema}partition_leases l WHERE {fence_of_k} FOR NO KEY UPDATE) locked
  WHERE {lock_timeout}
)` + releaseAllowed},
}

// locking returns both forms of a statement in which {if_locked} follows each lock that is taken for one key.
func locking(statement string) pgstore.Locking {
	return pgstore.Locking{
		Statement: pgstore.Statement{SQL: strings.ReplaceAll(statement, "{if_locked}", "")},
		Skipping:  pgstore.Statement{SQL: strings.ReplaceAll(statement, "{if_locked}", "SKIP LOCKED")},
	}
}
