// Package pgstore is what the PostgreSQL and CockroachDB backends share: the DSN, the flow of each
// write, and the statements that are the same on both. A Dialect holds the rest.
//
// Every write is one statement in its own transaction, and carries all its conditions. So a client
// never holds a lock that others must wait for while the server waits for it, and a frozen client
// blocks nobody. A statement whose conditions fail changes nothing; a read then finds the refusal
// to give, or finds none, and the statement is tried again.
package pgstore

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

// requestTimeout is how long a statement may go unanswered before the store counts as unavailable.
const requestTimeout = 30 * time.Second

// Dialect is what differs between the two databases.
type Dialect struct {
	// Expand fills a statement's placeholders:
	//
	//	{schema}       stands before a table's name
	//	{read_time}    the clock in milliseconds, as a statement began
	//	{write_time}   the clock in milliseconds, as late as it can be read
	//	{patience}     a true condition that makes the statement give up on a lock after a moment
	//	{lock}         ends a SELECT whose rows must not change before the write commits
	//	{lock_exists}  ends a SELECT whose rows must not be deleted before the write commits
	Expand func(statement string) string
	// Retry runs a statement again for as long as it loses to contention.
	Retry func(ctx context.Context, statement func() error) error
	// Step is how many rows a long deletion removes in one statement.
	Step int
	// Batch is how many lease keys go into one statement.
	Batch int

	Leases  LeaseStatements
	Grouped GroupedStatements
	// Sweeps each delete up to $3 rows of the topic named $1 with ID $2, if it is marked as
	// deleted, and select how many they found. They run in order, each until it finds none.
	Sweeps []string
	// DeleteGroup deletes up to $2 offsets of group $1 and selects how many it found.
	DeleteGroup string
	// DeleteSegments deletes the first $6 segments of partition $3 of topic $1 that end before $5,
	// if the CTE named turn has a row, and returns a row for each.
	DeleteSegments string
}

// Backend implements metastore.MetadataStore on a pool.
type Backend struct {
	sqlstore.Reader
	pool     *pgxpool.Pool
	dialect  Dialect
	expanded sync.Map // statement text, to the same with its placeholders filled

	commit, raise, release frequent
	trim                   guarded

	// open ends at Close, and with it the statements under way, for which a pool would wait.
	open     context.Context
	shut     context.CancelFunc
	ownsPool bool
}

// New returns a backend on a pool. It does not connect.
func New(pool *pgxpool.Pool, ownsPool bool, dialect Dialect, opts metastore.Options) *Backend {
	b := &Backend{pool: pool, ownsPool: ownsPool, dialect: dialect}
	b.open, b.shut = context.WithCancel(context.Background())
	b.Query = b.run
	b.trim = trimStep(dialect.DeleteSegments)
	b.commit = b.newFrequent(commitOffset, dialect.Grouped.Commit)
	b.raise = b.newFrequent(raiseWatermark, dialect.Grouped.Raise)
	b.release = b.newFrequent(releaseLease, dialect.Grouped.Release)
	if opts.Now != nil {
		b.Now = driver.Clock(opts.Now)
	}
	return b
}

// Close ends the statements under way, and closes the pool if the backend made it.
func (b *Backend) Close() error {
	b.shut()
	if b.ownsPool {
		b.pool.Close()
	}
	return nil
}

// bound limits a request to the backend's life and to the time that a server may take.
func (b *Backend) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	stop := context.AfterFunc(b.open, cancel)
	return ctx, func() { stop(); cancel() }
}

// run is the one path of every statement.
func (b *Backend) run(ctx context.Context, statement string, args []any, read func(sqlstore.Rows) error) error {
	return translate(b.dialect.Retry(ctx, func() error { return b.runOnce(ctx, statement, args, read) }))
}

func (b *Backend) runOnce(ctx context.Context, statement string, args []any, read func(sqlstore.Rows) error) error {
	ctx, done := b.bound(ctx)
	defer done()
	return b.query(ctx, b.pool, statement, args, read)
}

// querier is a pool or a transaction.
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
		ctx, done := b.bound(ctx)
		defer done()
		return b.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
			return conn.Conn().PgConn().Exec(ctx, script).Close()
		})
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
