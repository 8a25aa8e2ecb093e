package sqlite

import (
	"context"
	"fmt"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/metastore/metastore/backends/internal/sqlstore"
)

var schema = sqlstore.Schema{
	Dialect: "sqlite",
	// No network lies between, so any error of SQLite's says that the file cannot be changed for now.
	Refused: func(err error) bool { return resultCode(err) != sqlite3.SQLITE_OK },
	// Only one table's columns matter, and asking for another's can fail, as for a broken view.
	ListColumns: `
SELECT lower(name) || '.' FROM sqlite_schema WHERE type IN ('table', 'view')
UNION ALL SELECT 'metastore_migrations.' || name FROM pragma_table_info('metastore_migrations')`,
}

// migrate looks before it changes anything, even the journal mode, and looks again under the
// write lock, since another process may have got there first.
func (b *backend) migrate(ctx context.Context, allowed bool) error {
	pending, err := schema.Pending(ctx, b.read, allowed)
	if err != nil {
		return err
	}
	if allowed {
		if err := b.enableWAL(ctx); err != nil {
			return err
		}
	}
	if len(pending) > 0 {
		err = b.busy.Do(ctx, func() error { return b.translate(b.applyMigrations(ctx)) })
	}
	if err != nil || !allowed {
		return err
	}
	return schema.Add(ctx, b.read, func(missing []sqlstore.Migration) error {
		return b.write(ctx, func(tx *txn) error { return tx.runFiles(missing) })
	})
}

// applyMigrations cannot use write, which locks through a table that may not exist yet.
func (b *backend) applyMigrations(ctx context.Context) error {
	tx, err := b.begin(ctx)
	if err != nil {
		return err
	}
	defer tx.end()
	// If another process writes between this read and the first statement, that fails as busy.
	pending, err := schema.Pending(tx.ctx, tx.Query, true)
	if err != nil {
		return err
	}
	if err := tx.runFiles(pending); err != nil {
		return err
	}
	return tx.sql.Commit()
}

func (tx *txn) runFiles(files []sqlstore.Migration) error {
	for _, migration := range files {
		if _, err := tx.sql.Exec(migration.SQL); err != nil {
			return fmt.Errorf("migration %s: %w", migration.Name, err)
		}
	}
	return nil
}
