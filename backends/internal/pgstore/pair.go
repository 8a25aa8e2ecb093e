package pgstore

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// execPair runs two statements in one transaction, and reports whether the first returned a row.
func (b *Backend) execPair(ctx context.Context, first, second string, args named) (found bool, err error) {
	err = b.dialect.Retry(ctx, func() error {
		return b.send(first, []any{args}, func(_ []string, first string, firstArgs []any) error {
			return b.send(second, []any{args}, func(_ []string, second string, secondArgs []any) error {
				return b.transactAtOnce(ctx, first, func(batch *pgx.Batch) {
					batch.Queue(first, firstArgs...).Query(func(rows pgx.Rows) error {
						found = rows.Next()
						return nil
					})
					batch.Queue(second, secondArgs...)
				})
			})
		})
	})
	return found && err == nil, translate(err)
}

// transactAtOnce sends a transaction's statements together with its BEGIN and COMMIT, so the server
// never holds their locks while it waits for a client that has frozen.
func (b *Backend) transactAtOnce(ctx context.Context, first string, queue func(*pgx.Batch)) error {
	return b.withConn(ctx, first, func(ctx context.Context, conn *pgx.Conn) error {
		if err := b.checkIsolation(ctx, conn); err != nil {
			return err
		}
		var batch pgx.Batch
		batch.Queue(`BEGIN`)
		queue(&batch)
		batch.Queue(`COMMIT`)
		err := conn.SendBatch(ctx, &batch).Close()
		if err != nil && conn.PgConn().TxStatus() != 'I' { // the server skips the COMMIT after an error
			_, _ = conn.Exec(ctx, `ROLLBACK`) // failing that, the connection is closed, which rolls back too
		}
		return err
	})
}
