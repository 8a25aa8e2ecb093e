package pgstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/metastore/metastore/driver"
)

const (
	defaultPingTimeout = 2 * time.Second
	// closeGrace is how long a connection gets to take its leave of the server. pgx would wait 15 s
	// for a silent one, and keep its place in the pool meanwhile.
	closeGrace = 500 * time.Millisecond
	// reserveIdleTime is how long an unused reserve stays open.
	reserveIdleTime = time.Minute
)

// OwnPool returns connections that are all the backend's own, and are made on first use. The
// reserve counts towards config.MaxConns, unless that is 1.
func OwnPool(config *pgxpool.Config) (*Connections, error) {
	c := newConnections(config)
	own := c.adapt(config, max(config.MaxConns-1, 1))
	own.MinConns, own.MinIdleConns = min(config.MinConns, own.MaxConns), min(config.MinIdleConns, own.MaxConns)
	pool, err := pgxpool.NewWithConfig(context.Background(), c.connects.follow(own))
	if err != nil {
		return nil, driver.InvalidDSN("is refused by pgx: " + err.Error())
	}
	c.ownsPool = true
	if err := c.start(pool, config); err != nil {
		pool.Close()
		return nil, err
	}
	return c, nil
}

// SharePool returns connections that come from a service's pool, and a reserve that is made with
// that pool's settings and hooks.
func SharePool(pool *pgxpool.Pool) (*Connections, error) {
	config := pool.Config()
	c := newConnections(config)
	return c, c.start(pool, config)
}

func newConnections(config *pgxpool.Config) *Connections {
	c := &Connections{inFlight: map[*loan]struct{}{}, pingTimeout: cmp.Or(config.PingTimeout, defaultPingTimeout)}
	c.watchers.byDigest = map[string]map[chan struct{}]struct{}{}
	c.open, c.shut = context.WithCancel(context.Background())
	c.sockets, c.closeSockets = context.WithCancel(context.Background())
	return c
}

func (c *Connections) start(pool *pgxpool.Pool, config *pgxpool.Config) error {
	single := c.adapt(config, 1)
	single.MaxConnIdleTime = reserveIdleTime
	reservePool, err := pgxpool.NewWithConfig(context.Background(), c.connects.follow(single))
	if err != nil {
		return driver.InvalidDSN("is refused by pgx: " + err.Error())
	}
	c.pool, c.dataSlots = pool, make(chan struct{}, pool.Stat().MaxConns())
	c.readSlots = make(chan struct{}, cap(c.dataSlots))
	c.reserve = &reserve{pool: reservePool, listener: &c.listener, connects: &c.connects, dataSlot: make(chan struct{}, 1)}
	c.work.Go(c.evictLoop)
	c.work.Go(c.sweepLoop)
	c.work.Go(c.auditLoop)
	c.work.Go(func() { c.probeLoop(single) })
	return nil
}

// adapt returns the settings for a pool of our own. Such a pool passes over standbys when it
// connects, leaves pings to verify, and has no socket that outlives Close.
func (c *Connections) adapt(config *pgxpool.Config, size int32) *pgxpool.Config {
	own := config.Copy()
	own.MaxConns, own.MinConns, own.MinIdleConns = size, 0, 0
	own.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	own.ConnConfig.ConnectTimeout = cmp.Or(own.ConnConfig.ConnectTimeout, defaultConnectTimeout)

	validate, dial := own.ConnConfig.ValidateConnect, own.ConnConfig.DialFunc
	own.ConnConfig.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		if err := inspect(ctx, conn); err != nil || validate == nil {
			return err
		}
		return validate(ctx, conn)
	}
	own.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(c.sockets, cancel)()
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &socket{Conn: conn, forget: context.AfterFunc(c.sockets, func() { _ = conn.Close() })}, nil
	}
	return own
}

// socket is a network connection that Close will close if nothing else has.
type socket struct {
	net.Conn
	forget func() bool
}

func (s *socket) Close() error {
	s.forget()
	return s.Conn.Close()
}

// loan is a connection in the hands of one request.
type loan struct {
	conn    *pgxpool.Conn
	session *session
	// endTurn passes the reserve on. It is nil for a connection of the pool.
	endTurn func()

	// The rest is for the watchdog, which reads it while the loan is in flight.
	started      time.Time
	overdueAfter time.Duration
	cut          context.CancelCauseFunc
	// preparing says that the request cannot be made again, and that the server may be preparing it unseen.
	preparing bool
	// missed says that the last audit did not find the request on the server.
	missed     bool
	cancelSent atomic.Bool
}

// giveBack returns a loan's connection to its pool, which drops it if it is closed.
func (c *Connections) giveBack(l *loan) {
	conn := l.conn.Conn().PgConn()
	if l.cancelSent.Load() { // the cancellation could still hit the next statement
		hangUp(conn)
	}
	release := func() {
		l.conn.Release()
		if l.endTurn != nil {
			l.endTurn()
		}
	}
	if !conn.IsClosed() {
		release()
		return
	}
	c.work.Go(func() {
		if cleanedUp(conn) {
			release()
			return
		}
		closeSocket(conn)
		if cleanedUp(conn) {
			release()
			return
		}
		// pgx is still trying to reach the server with a cancellation. The pool need not wait for it.
		hijacked := l.conn.Hijack()
		release()
		if beforeClose := c.pool.Config().BeforeClose; beforeClose != nil {
			beforeClose(hijacked)
		}
		select {
		case <-conn.CleanupDone():
		case <-c.sockets.Done():
			cleanedUp(conn)
		}
	})
}

// cleanedUp waits a moment for pgx to finish closing a connection.
func cleanedUp(conn *pgconn.PgConn) bool {
	select {
	case <-conn.CleanupDone():
		return true
	case <-time.After(closeGrace):
		return false
	}
}

// hangUp closes a connection that no request is using.
func hangUp(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	_ = conn.Close(ctx) // it is closed whatever the error
}

func closeSocket(conn *pgconn.PgConn) {
	raw := conn.Conn()
	if encrypted, ok := raw.(*tls.Conn); ok { // whose own Close writes first
		raw = encrypted.NetConn()
	}
	_ = raw.Close() // it fails only if it is closed already
}
