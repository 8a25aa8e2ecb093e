package postgres

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/metastore/metastore/backends/internal/pgstore"
	"github.com/metastore/metastore/driver"
)

func dialect(schema string) pgstore.Dialect {
	return pgstore.Dialect{
		Expand: strings.NewReplacer(
			"{schema}", pgx.Identifier{schema}.Sanitize()+".",
			"{read_time}", `floor(date_part('epoch', statement_timestamp()) * 1000)::int8`,
			"{write_time}", `floor(date_part('epoch', clock_timestamp()) * 1000)::int8`,
			// A blocked row must not tie up a connection, or the writes that share its statement.
			"{patience}", `(SELECT set_config('lock_timeout', '50ms', true)) IS NOT NULL`,
			// Not FOR SHARE, which a deposed owner's overlapping writes could hold for ever.
			"{lock}", "FOR NO KEY UPDATE",
			"{lock_exists}", "FOR KEY SHARE",
		).Replace,
		Retry: retryContention,
		Step:  50_000,
		// Few enough that the reply fits a socket's buffers, so a frozen client cannot stall the commit.
		Batch:   500,
		Leases:  leaseStatements,
		Grouped: groupedStatements,
		Sweeps: []string{
			sweep("partitions", "ORDER BY partition_id"),
			sweep("partition_leases", "ORDER BY consumer_group, partition_id"),
			sweep("consumer_offsets", "ORDER BY consumer_group, partition_id"),
			sweep("segments", ""), // nobody else can reach them by now
		},
		DeleteGroup: deleteRows("consumer_offsets", `consumer_group = $1 ORDER BY topic, partition_id LIMIT $2`),
		DeleteSegments: `
DELETE FROM {schema}segments WHERE ctid = ANY (ARRAY(
  SELECT ctid FROM {schema}segments WHERE topic = $1 AND partition_id = $3 AND end_offset < $5 AND EXISTS (SELECT 1 FROM turn)
  ORDER BY end_offset LIMIT $6)) RETURNING 1`,
	}
}

// retryContention repeats a statement that the server rolled back.
func retryContention(ctx context.Context, statement func() error) error {
	return driver.Retry(ctx, func() error {
		err := statement()
		if pgstore.Contended(err) {
			return driver.Again(err)
		}
		return err
	})
}

// sweep locks the topic's row, so that two sweepers take turns.
func sweep(table, order string) string {
	return deleteRows(table, `topic = $1
    AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = $1 AND topic_id = $2 AND deleting FOR UPDATE) `+order+` LIMIT $3`)
}

// deleteRows locks in the order selected, which a bare DELETE would not. It counts the rows found,
// since one that changed while it waited is left for the next step.
func deleteRows(table, selection string) string {
	return `
WITH found AS (SELECT ctid FROM {schema}` + table + ` WHERE ` + selection + ` FOR UPDATE),
gone AS (DELETE FROM {schema}` + table + ` WHERE ctid = ANY (ARRAY(SELECT ctid FROM found)))
SELECT count(*) FROM found`
}
