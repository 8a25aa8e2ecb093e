package sqlite

import (
	"context"

	"github.com/metastore/metastore/backends/internal/coalesce"
	"github.com/metastore/metastore/backends/internal/verdict"
)

// change is a write. It must refuse before it writes anything, and may be run again.
type change func(*txn) error

// batchSize bounds the writes in one transaction, and so how long other processes wait for the lock.
const batchSize = 256

// write is the one path of every write. It returns once the change is committed, usually along with
// those of other callers.
func (b *backend) write(ctx context.Context, c change) error { return b.writes.Do(ctx, c) }

// writeFor is write for a change with a result. A change can still run after its caller has left,
// so it must not set the caller's variables.
func writeFor[T any](ctx context.Context, b *backend, c func(*txn) (T, error)) (none T, err error) {
	var result T
	if err = b.write(ctx, func(tx *txn) (err error) { result, err = c(tx); return err }); err != nil {
		return none, err
	}
	return result, nil
}

// commit runs a batch in one transaction, and sets each caller's result.
func (b *backend) commit(ctx context.Context, batch []*coalesce.Write[change]) {
	var aborted bool
	err := b.busy.Do(ctx, func() (err error) {
		aborted, err = b.transact(ctx, batch)
		return translate(err)
	})
	for i, w := range batch {
		switch {
		case aborted && len(batch) > 1: // nothing applied, and the failure may be one caller's alone
			b.commit(ctx, batch[i:i+1])
		case err != nil: // a refusal is void too, since it may rest on a write that was lost
			w.Err = err
		}
	}
}

// transact reports whether it was a change that failed, and not the lock or the commit.
func (b *backend) transact(ctx context.Context, batch []*coalesce.Write[change]) (aborted bool, err error) {
	tx, err := b.begin(ctx)
	if err != nil {
		return false, err
	}
	defer tx.end()
	// A write that changes nothing takes the lock, whatever kind of BEGIN the pool was set up with.
	if _, err := tx.exec(`DELETE FROM metastore_migrations WHERE 0`); err != nil {
		return false, err
	}
	for _, w := range batch {
		if w.Err = w.Abandoned(); w.Err != nil {
			continue
		}
		if w.Err = w.Item(tx); w.Err != nil && !verdict.IsRefusal(w.Err) {
			return true, w.Err
		}
	}
	return false, tx.sql.Commit()
}
