package cockroach

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/metastore/metastore/backends/internal/pgstore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

var schema = sqlstore.Schema{
	Dialect:  "cockroach",
	Stepwise: true,
	Refused:  pgstore.Refused,
	ListColumns: `
SELECT table_name || '.' || column_name FROM information_schema.columns
WHERE table_catalog = current_database() AND table_schema = 'public'`,
}

// migrate brings the database and the format up to date, and then applies the additions if it may.
func migrate(ctx context.Context, b *pgstore.Backend, database string, allowed bool) error {
	if database == "" {
		return driver.InvalidDSN("names no database; end it with one, such as /metastore")
	}
	exists, err := sqlstore.One(ctx, b.Query, sqlstore.Value[bool], nil, `SELECT true FROM [SHOW DATABASES] WHERE database_name = current_database()`)
	if err == nil && !exists {
		if !allowed {
			return fmt.Errorf("database %q does not exist: %w", database, driver.ErrNeedsSetup)
		}
		err = change(ctx, b, "CREATE DATABASE IF NOT EXISTS "+pgx.Identifier{database}.Sanitize())
	}
	if err != nil {
		return err
	}
	pending, err := schema.Pending(ctx, b.Query, allowed)
	if err != nil {
		return fmt.Errorf("database %q: %w", database, err)
	}
	if err := apply(ctx, b, pending); err != nil || !allowed {
		return err
	}
	return schema.Add(ctx, b.Query, func(missing []sqlstore.Migration) error { return apply(ctx, b, missing) })
}

// apply runs one statement at a time, since the server cannot make schema changes atomic. Each
// may be repeated, so racing or interrupted processes need no lock.
func apply(ctx context.Context, b *pgstore.Backend, files []sqlstore.Migration) error {
	for _, migration := range files {
		for statement := range strings.SplitSeq(strings.TrimSpace(migration.SQL), ";\n") {
			if err := change(ctx, b, statement); err != nil {
				return fmt.Errorf("migration %s: %w", migration.Name, err)
			}
		}
	}
	return nil
}

// change runs a statement that a racing process may just have run.
func change(ctx context.Context, b *pgstore.Backend, statement string) error {
	err := b.Script(ctx, statement)
	if state := pgstore.State(err); state == pgstore.DuplicateTable || state == "42P04" { // or database
		return nil
	}
	return err
}
