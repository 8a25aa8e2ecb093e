package pgstore

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/metastore/metastore/backends/internal/sqlstore"
)

// run is the one path of every statement.
func (b *Backend) run(ctx context.Context, statement string, args []any, read func(sqlstore.Rows) error) error {
	return translate(b.dialect.Retry(ctx, func() error { return b.runOnce(ctx, statement, args, read) }))
}

func (b *Backend) runOnce(ctx context.Context, statement string, args []any, read func(sqlstore.Rows) error) error {
	return b.withConn(ctx, func(ctx context.Context, conn *pgx.Conn) error { return b.query(ctx, conn, statement, args, read) })
}

// querier is a connection or a transaction.
type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

func (b *Backend) query(ctx context.Context, on querier, statement string, args []any, read func(sqlstore.Rows) error) error {
	rows, err := on.Query(ctx, b.expand(statement), args...)
	if err != nil {
		return err
	}
	err = read(rows)
	rows.Close() // waits for the commit, which can still fail
	return cmp.Or(rows.Err(), err)
}

func (b *Backend) expand(statement string) string {
	text, ok := b.expanded.Load(statement)
	if !ok {
		text = b.dialect.Expand(statement)
		b.expanded.Store(statement, text)
	}
	return text.(string)
}

// Script runs SQL as it stands, in one message.
func (b *Backend) Script(ctx context.Context, script string) error {
	return translate(b.dialect.Retry(ctx, func() error {
		return b.withConn(ctx, func(ctx context.Context, conn *pgx.Conn) error { return conn.PgConn().Exec(ctx, script).Close() })
	}))
}

// exec runs a statement and reports whether it returned a row.
func (b *Backend) exec(ctx context.Context, statement string, args ...any) (found bool, err error) {
	err = b.run(ctx, statement, args, func(rows sqlstore.Rows) error {
		found = rows.Next()
		return nil
	})
	return found && err == nil, err
}

// clock is the argument that overrides {write_time}: NULL unless the handle has its own clock.
func (b *Backend) clock() *int64 {
	if b.Now == nil {
		return nil
	}
	return new(b.Now().UnixMilli())
}
