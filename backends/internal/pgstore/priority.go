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

const (
	// unblockAfter is how long a renewal of ordinary priority may take before it is helped.
	unblockAfter = 250 * time.Millisecond
	// A renewal has time for that only if its TTL is at least minWaivingTTL, and its deadline minWaivingWait away.
	minWaivingTTL, minWaivingWait = 10 * time.Second, 2 * time.Second
	// suspicionLasts is how long renewals keep high priority after a sign of callers' transactions.
	suspicionLasts = 10 * time.Minute
)

// ownLeaseKey marks the context of a holder's renewal of a single lease. The value is its holding.
type ownLeaseKey struct{}

// markOwnLease marks a renewal that may run in an implicit transaction, which takes half the time.
func (l *callerLocks) markOwnLease(ctx context.Context, lease holding, ttl time.Duration) context.Context {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < minWaivingWait || ttl < minWaivingTTL || !l.held.has(lease) {
		return ctx
	}
	return context.WithValue(ctx, ownLeaseKey{}, lease)
}

// mayWaivePriority reports whether a statement is such a renewal, and nothing speaks against it now. The
// reserve must stay free for unblockWhenOverdue.
func (b *Backend) mayWaivePriority(ctx context.Context, conn *pgx.Conn) (holding, bool) {
	lease, own := ctx.Value(ownLeaseKey{}).(holding)
	return lease, own && !sessionOf(conn.PgConn()).reserved && !b.locks.suspected.within(suspicionLasts)
}

// unblockWhenOverdue clears the way for a renewal each time that unblockAfter passes, until stop is called.
// The renewal is not given up and sent again, because it might then apply twice.
func (b *Backend) unblockWhenOverdue(ctx context.Context, lease holding) (stop func()) {
	waiting, cancel := context.WithCancel(ctx)
	overdue := time.AfterFunc(unblockAfter, func() {
		// Cancelling the statement would cost its connection. Close still ends it.
		detached := context.WithValue(context.WithoutCancel(ctx), ownLeaseKey{}, nil)
		args := withKey(lease.key)
		args["agent"] = lease.agentID
		for tries := 0; waiting.Err() == nil; tries++ {
			// A deposed holder spares its successor's transaction at first, but must not wait for ever.
			if tries == 4 {
				args["agent"] = ""
			}
			b.locks.suspected.set()
			_, _ = b.exec(detached, b.dialect.Leases.Unblock, args) // if it fails, the next one may not
			sleep(waiting, unblockAfter)
		}
	})
	return func() {
		if overdue.Stop(); ctx.Err() != nil { // the caller may have been less patient
			b.locks.suspected.set()
		}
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
