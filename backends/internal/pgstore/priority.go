package pgstore

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/metastore/metastore/backends/internal/sqlstore"
)

// queryAfter is query in a transaction that the statements in begin start. The transaction is sent whole,
// with its COMMIT, so it takes one round trip and never waits for the client.
func queryAfter(ctx context.Context, conn *pgx.Conn, begin []string, text string, args []any, read func(sqlstore.Rows) error) error {
	var batch pgx.Batch
	for _, statement := range begin {
		batch.Queue(statement)
	}
	batch.Queue(text, args...).Query(func(rows pgx.Rows) error {
		err := read(rows)
		rows.Close()
		return cmp.Or(rows.Err(), err)
	})
	batch.Queue("COMMIT")
	err := conn.SendBatch(ctx, &batch).Close()
	if err != nil && !conn.IsClosed() && conn.PgConn().TxStatus() != 'I' {
		_ = conn.PgConn().Exec(ctx, "ROLLBACK").Close() // failing that, the pool drops the connection
	}
	return err
}
