package pgstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// requestTimeout is how long a statement may go unanswered before the store counts as unavailable.
const requestTimeout = 30 * time.Second

// connections lends a backend's requests their connections.
type connections struct {
	pool     *pgxpool.Pool
	ownsPool bool
	// open ends at Close, and with it the statements under way, for which a pool would wait.
	open context.Context
	shut context.CancelFunc
}

func newConnections(pool *pgxpool.Pool, ownsPool bool) *connections {
	c := &connections{pool: pool, ownsPool: ownsPool}
	c.open, c.shut = context.WithCancel(context.Background())
	return c
}

// Close ends the statements under way, and closes the pool if the backend made it.
func (c *connections) Close() error {
	c.shut()
	if c.ownsPool {
		c.pool.Close()
	}
	return nil
}

// withConn makes one request on a connection. The request's context is limited to the backend's
// life and to the time that a server may take.
func (c *connections) withConn(ctx context.Context, request func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()
	return c.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return request(ctx, conn.Conn()) })
}
