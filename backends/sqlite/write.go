package sqlite

import (
	"context"
)

// write is the one path of every write. It runs change under the file's write lock and commits.
// change must refuse before it writes anything, and may be run again.
func (b *backend) write(ctx context.Context, change func(*txn) error) error {
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return b.busy.Do(ctx, func() error { return translate(b.transact(ctx, change)) })
}

func (b *backend) transact(ctx context.Context, change func(*txn) error) error {
	tx, err := b.begin(ctx)
	if err != nil {
		return err
	}
	defer tx.end()
	// A write that changes nothing takes the lock, whatever kind of BEGIN the pool was set up with.
	if _, err := tx.exec(`DELETE FROM metastore_migrations WHERE 0`); err != nil {
		return err
	}
	if err := change(tx); err != nil {
		return err
	}
	return tx.sql.Commit()
}
