package pgstore

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// listenerPingInterval is how long the listener's connection may be quiet before it must answer a ping.
	listenerPingInterval = 5 * time.Second
	// listenerIdleTime is how long the listener stays open after the last wait.
	listenerIdleTime = time.Minute
	// The pause before the listener connects again doubles from minListenDelay to maxListenDelay.
	minListenDelay = 100 * time.Millisecond
	maxListenDelay = 10 * time.Second
	// listenerYieldTime is how long the listener stays closed after it has made room on a full server.
	listenerYieldTime = time.Minute
	// sessionExitTime is how long the server gets to notice that the listener has left.
	sessionExitTime = 250 * time.Millisecond
)

// listener is the connection on which PostgreSQL pushes notifications. No call waits for it or sees
// its errors: while it is missing, a wait lasts its full time.
type listener struct {
	// yielded is when the listener last gave up its place on the server.
	yielded moment

	mu          sync.Mutex
	running     bool
	neededUntil time.Time
	// disconnect closes the connection. It is nil while there is none.
	disconnect context.CancelFunc
}

// keepListening starts the listener if need be, and keeps it for the length of a wait.
func (c *Connections) keepListening(channel string, wait time.Duration) {
	l := &c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if until := time.Now().Add(wait + listenerIdleTime); until.After(l.neededUntil) {
		l.neededUntil = until
	}
	if l.running || c.behindPooler.Load() || !c.enter() {
		return
	}
	l.running = true
	go func() {
		defer c.work.Done()
		c.listenLoop(channel)
	}()
}

func (c *Connections) listenLoop(channel string) {
	for delay := minListenDelay; !c.listener.stopIfIdle(); delay = min(2*delay, maxListenDelay) {
		began := time.Now()
		if !c.listener.yielded.within(listenerYieldTime) && c.listen(channel) && time.Since(began) > listenerPingInterval {
			delay = minListenDelay
		}
		if c.behindPooler.Load() || !sleep(c.open, delay/2+rand.N(delay/2)) {
			return
		}
	}
}

func (l *listener) stopIfIdle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running = time.Now().Before(l.neededUntil)
	return !l.running
}

func (l *listener) needed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Now().Before(l.neededUntil)
}

func (l *listener) setDisconnect(disconnect context.CancelFunc) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.disconnect = disconnect
}

// makeRoom closes the listener's connection, for a request that the server had no room for. It
// reports whether connecting is worth another try.
func (l *listener) makeRoom(ctx context.Context) bool {
	l.mu.Lock()
	if l.disconnect != nil {
		l.yielded.set()
		l.disconnect()
	}
	l.mu.Unlock()
	return l.yielded.within(4*sessionExitTime) && sleep(ctx, sessionExitTime)
}

// listen wakes the watchers through one connection, until that fails, grows old or is not needed. It
// reports whether it got as far as listening.
func (c *Connections) listen(channel string) bool {
	ctx, disconnect := context.WithCancel(c.open)
	defer disconnect()
	config := c.listenerConfig(channel)
	pool, err := pgxpool.NewWithConfig(ctx, config) // through a pool, so that a service's hooks run
	if err != nil {
		return false
	}
	connecting, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	pooled, err := pool.Acquire(connecting)
	if err != nil {
		pool.Close()
		return false
	}
	defer c.giveBack(&loan{conn: pooled, endTurn: pool.Close})
	conn := pooled.Conn().PgConn()
	if sessionOf(conn).pooled { // LISTEN would stay on a server connection that others use
		c.behindPooler.Store(true)
		return false
	}
	c.listener.setDisconnect(disconnect)
	defer c.listener.setDisconnect(nil)

	// Repeating LISTEN changes nothing, so it also serves as the ping.
	ping := func() error {
		brief, cancel := context.WithTimeout(ctx, c.pingTimeout)
		defer cancel()
		return conn.Exec(brief, "LISTEN "+pgx.Identifier{channel}.Sanitize()).Close()
	}
	if ping() != nil {
		return false
	}
	c.watchers.wakeAll() // to read what was sent while nobody listened
	for began := time.Now(); c.listener.needed() && (config.MaxConnLifetime <= 0 || time.Since(began) < config.MaxConnLifetime); {
		quiet, cancel := context.WithTimeout(ctx, listenerPingInterval)
		err := conn.WaitForNotification(quiet)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			err = ping()
		}
		if err != nil {
			break
		}
	}
	return true
}

// listenerConfig is the reserve's, which passes over standbys and has no socket that outlives Close.
func (c *Connections) listenerConfig(channel string) *pgxpool.Config {
	config := c.reserve.pool.Config()
	config.ConnConfig.OnNotification = func(_ *pgconn.PgConn, n *pgconn.Notification) {
		if n.Channel == channel {
			c.watchers.wake(n.Payload)
		}
	}
	// A service's own handler might send the server a cancellation at the end of each quiet interval.
	config.ConnConfig.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: conn.Conn()}
	}
	return config
}
