package pgstore

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
)

// callerLocks is what a handle knows of callers' transactions, on a server where those lock out a renewal
// that does not have high priority. Elsewhere its sets are nil.
type callerLocks struct {
	// busy has the keys on which the handle's callers have run transactions.
	busy *recentSet[metastore.LeaseKey]
	// held has the leases that the handle has acquired one at a time.
	held *recentSet[holding]
	// suspected is when a caller last ran a transaction, or a renewal may have waited for one.
	suspected moment
}

type holding struct {
	key     metastore.LeaseKey
	agentID string
}

// statements divides keys among renewals: the quiet ones together, and then each busy one alone. One
// statement for many busy keys might never find them all free at once.
func (l *callerLocks) statements(keys []metastore.LeaseKey) [][]metastore.LeaseKey {
	if l.busy == nil {
		return [][]metastore.LeaseKey{keys}
	}
	parts := make([][]metastore.LeaseKey, 1)
	for i, key := range keys {
		if l.busy.has(key) {
			parts = append(parts, keys[i:i+1])
		} else {
			parts[0] = append(parts[0], key)
		}
	}
	return parts
}

// ownLeaseKey marks the context of a holder's renewal of a single lease. The value is the lease's key.
type ownLeaseKey struct{}

// mayWaivePriority reports whether a statement can run in an implicit transaction, which takes half the
// time, and on which key. The reserve must stay free for unblockWhenOverdue.
func (b *Backend) mayWaivePriority(ctx context.Context, conn *pgx.Conn) (metastore.LeaseKey, bool) {
	key, own := ctx.Value(ownLeaseKey{}).(metastore.LeaseKey)
	return key, own && !sessionOf(conn.PgConn()).reserved && !b.locks.suspected.within(recentFor)
}

// unblockWhenOverdue aborts any transaction that has locked a lease's row, each time that overdueAfter
// passes, until stop is called. The statement that waits for the row is not given up and sent again,
// because it might then apply twice.
func (b *Backend) unblockWhenOverdue(ctx context.Context, key metastore.LeaseKey) (stop func()) {
	waiting, cancel := context.WithCancel(ctx)
	overdue := time.AfterFunc(overdueAfter, func() {
		// Cancelling the statement would cost its connection. Close still ends it.
		detached := context.WithValue(context.WithoutCancel(ctx), ownLeaseKey{}, nil)
		for again := waiting.Err() == nil; again; again = sleep(waiting, overdueAfter) {
			b.locks.suspected.set()
			_, _ = b.exec(detached, b.dialect.Leases.Unblock, withKey(key)) // if it fails, the next one may not
		}
	})
	return func() {
		overdue.Stop()
		cancel()
	}
}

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
