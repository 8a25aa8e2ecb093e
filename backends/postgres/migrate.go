package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/pgstore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

// additionRetry is for an addition that cannot have its lock. The pauses let a running fleet's writes
// through, and the store opens without the addition once the budget is spent.
var additionRetry = driver.RetryPolicy{First: 500 * time.Millisecond, Max: 500 * time.Millisecond, Budget: 3 * time.Second}

// migrate brings the format up to date, and then applies the additions if it may.
func migrate(ctx context.Context, b *pgstore.Backend, cfg Config) error {
	schema := sqlstore.Schema{Dialect: "postgres", Refused: pgstore.Refused, Args: []any{cfg.Schema}, ListColumns: `
SELECT c.relname || '.' || a.attname FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
WHERE n.nspname = $1 AND (a.attnum = 1 OR c.relname = 'metastore_migrations')`}
	if err := migrateFormat(ctx, b, schema, cfg); err != nil || cfg.NoMigrate {
		return err
	}
	return schema.Add(ctx, b.Query, func(missing []sqlstore.Migration) error {
		// One at a time, so that a role which may create tables but index none still gets the tables.
		for one := range slices.Chunk(missing, 1) {
			if err := apply(ctx, b, cfg.Schema, one, additionRetry); err != nil {
				return err
			}
		}
		return nil
	})
}

// migrateFormat applies what the format lacks. Of racing processes one succeeds, and the others find
// its tables and look again.
func migrateFormat(ctx context.Context, b *pgstore.Backend, schema sqlstore.Schema, cfg Config) error {
	var lastFailure error
	// A loser learns of the winner's schema, then of its tables; a name still taken after that is foreign.
	for range 4 {
		pending, err := schema.Pending(ctx, b.Query, !cfg.NoMigrate)
		if err != nil {
			return fmt.Errorf("schema %q: %w", cfg.Schema, err)
		}
		if len(pending) == 0 {
			return nil
		}
		switch lastFailure = apply(ctx, b, cfg.Schema, pending, driver.NetworkRetry()); pgstore.State(lastFailure) {
		case pgstore.DuplicateTable, pgstore.UniqueViolation, "42P06", "42710": // the last two: schema, type
		default:
			return lastFailure
		}
	}
	return fmt.Errorf("%w: schema %q: %w", metastore.ErrIncompatible, cfg.Schema, lastFailure)
}

// apply runs files as one message, and so as one transaction that never waits for the client.
func apply(ctx context.Context, b *pgstore.Backend, schema string, pending []sqlstore.Migration, retry driver.RetryPolicy) error {
	exists, err := sqlstore.One(ctx, b.Query, sqlstore.Value[bool], nil, `SELECT true FROM pg_catalog.pg_namespace WHERE nspname = $1`, schema)
	if err != nil {
		return err
	}
	var script strings.Builder
	quoted := pgx.Identifier{schema}.Sanitize()
	if !exists { // IF NOT EXISTS would demand the right to create schemas even if it is there
		script.WriteString("CREATE SCHEMA " + quoted + ";\n")
	}
	script.WriteString("SET LOCAL search_path = " + quoted + ";\n")
	for _, migration := range pending {
		script.WriteString(migration.SQL)
	}
	return b.ScriptUnder(ctx, retry, script.String())
}
