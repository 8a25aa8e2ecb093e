package postgres

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/pgstore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
)

// CommitOffsetTx is [metastore.Store.CommitOffset] inside the caller's transaction, which must be on the
// store's database and may have any isolation level. The offset commits or rolls back with the caller's
// own writes, and no grant falls between the check of the fence and that commit. After any error, roll back.
//
// The open transaction holds up a takeover of its own partition, and no renewal. So that a frozen
// caller cannot do so for ever, the call lowers idle_in_transaction_session_timeout to 10 s for this
// transaction, unless it is lower already. Call it first, so that the limit covers the caller's own locks.
func CommitOffsetTx(ctx context.Context, store *metastore.Store, tx pgx.Tx, offset metastore.ConsumerOffset, fence metastore.Fence) error {
	return commitOffsetIn(ctx, store, pgstore.PgxTx(tx), offset, fence)
}

// CommitOffsetSQLTx is [CommitOffsetTx] for a transaction of database/sql.
func CommitOffsetSQLTx(ctx context.Context, store *metastore.Store, tx *sql.Tx, offset metastore.ConsumerOffset, fence metastore.Fence) error {
	return commitOffsetIn(ctx, store, pgstore.SQLTx(tx), offset, fence)
}

func commitOffsetIn(ctx context.Context, store *metastore.Store, tx pgstore.CallerTx, offset metastore.ConsumerOffset, fence metastore.Fence) error {
	return sqlstore.CommitOffsetTx(ctx, "postgres", store, offset, fence, func(ctx context.Context, b backend) error {
		return b.CommitOffsetIn(ctx, tx, offset, fence)
	})
}

// callerTxStatements hold the lease's row FOR KEY SHARE, which stops only a deletion or a change to a
// column of a unique index. The index partition_leases_by_epoch makes the epoch such a column. So a
// grant waits, even one by a release that knows nothing of this, and a renewal or a release does not.
func callerTxStatements(schema string) pgstore.CallerTxStatements {
	return pgstore.CallerTxStatements{
		Enter: `
WITH limited AS MATERIALIZED (
  SELECT CASE WHEN pg_catalog.current_setting('idle_in_transaction_session_timeout')::interval NOT BETWEEN '1ms' AND '10s'
              THEN pg_catalog.set_config('idle_in_transaction_session_timeout', '10s', true) END AS setting
)
SELECT pg_catalog.current_database()::text, pg_catalog.to_regclass($1::text) IS NOT NULL FROM limited`,
		EnterArgs: []any{pgx.Identifier{schema, "partition_leases_by_epoch"}.Sanitize()},
		Unfit: fmt.Errorf("%w: tx's database lacks the index partition_leases_by_epoch in the schema %q; run `metastore migrate` to add it",
			metastore.ErrIncompatible, schema),

		// The two EXISTS restate driver.CheckFence. Transactions on one key take turns at the offset's row
		// before they lock the lease's, since a deposed owner's could otherwise overlap there for ever.
		Commit: pgstore.Fenceable{
			Fenced: `
WITH turn AS (
  SELECT 1 FROM {schema}consumer_offsets
  WHERE consumer_group = @group AND topic = @topic AND partition_id = @partition
    AND @epoch = (SELECT epoch FROM {schema}partition_leases WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition)
  FOR NO KEY UPDATE
)
INSERT INTO {schema}consumer_offsets (topic, consumer_group, partition_id, committed_offset, metadata, committed_at)
SELECT @topic, @group, @partition, @offset, @metadata, coalesce(@clock, {write_time})
WHERE CASE WHEN EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND topic_id = @topic_id AND NOT deleting)
            AND (SELECT count(*) FROM turn) >= 0
      THEN EXISTS (SELECT 1 FROM {schema}partition_leases
                   WHERE topic = @topic AND consumer_group = @group AND partition_id = @partition
                     AND epoch = @epoch AND epoch > 0 FOR KEY SHARE) END
ON CONFLICT (consumer_group, topic, partition_id) DO UPDATE
SET committed_offset = excluded.committed_offset, metadata = excluded.metadata, committed_at = excluded.committed_at
RETURNING partition_id`,

			Unfenced: `
INSERT INTO {schema}consumer_offsets (topic, consumer_group, partition_id, committed_offset, metadata, committed_at)
SELECT @topic, @group, @partition, @offset, @metadata, coalesce(@clock, {write_time})
WHERE EXISTS (SELECT 1 FROM {schema}topics WHERE name = @topic AND NOT deleting)
  AND EXISTS (SELECT 1 FROM {schema}partitions WHERE topic = @topic AND partition_id = @partition FOR KEY SHARE)
ON CONFLICT (consumer_group, topic, partition_id) DO UPDATE
SET committed_offset = excluded.committed_offset, metadata = excluded.metadata, committed_at = excluded.committed_at
RETURNING partition_id`,
		},
	}
}
