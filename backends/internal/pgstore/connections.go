package pgstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

// requestTimeout is how long a statement may go unanswered before the store counts as unavailable.
const requestTimeout = 30 * time.Second

// Connections lends a backend's requests their connections. It has four jobs:
//
//   - Coordination calls do not wait behind data. They take a connection from the pool or the
//     reserve, whichever has one first (reserve.go).
//   - No request runs on a standby, or on a connection that is in doubt and has not answered
//     since (session.go).
//   - A request that the server knows nothing of is cut, and a slow one is not (watchdog.go).
//   - What the server pushes reaches the calls that wait for it (listener.go).
type Connections struct {
	pool     *pgxpool.Pool
	ownsPool bool
	reserve  *reserve
	// dataSlots has room for as many data requests as the pool has connections. The others wait
	// here, so that a coordination call never finds them ahead of it in the pool's queue.
	dataSlots chan struct{}
	// readSlots does the same for a coordinator's reads, of which a large group makes many at once.
	readSlots   chan struct{}
	pingTimeout time.Duration

	connects connects
	listener listener
	watchers watchers

	// doubted is when a connection was last found dead, silent or read-only.
	doubted moment
	// poolFailed is when a shared pool was last found stuck or leading to a standby.
	poolFailed moment
	// sweepDue asks the watchdog to check the idle connections.
	sweepDue atomic.Bool
	// behindPooler says that a pooler has been seen in front of PostgreSQL.
	behindPooler atomic.Bool

	mu       sync.Mutex
	inFlight map[*loan]struct{}

	// open ends at Close, and with it the requests under way.
	open context.Context
	shut context.CancelFunc
	// sockets ends a moment after open, and closes whatever our own pools still have open.
	sockets      context.Context
	closeSockets context.CancelFunc
	// work counts the requests and the goroutines that Close waits for.
	work sync.WaitGroup
}

// Close ends the requests under way, and closes every connection but those of a shared pool.
func (c *Connections) Close() error {
	c.mu.Lock()
	c.shut()
	c.mu.Unlock()
	defer c.closeSockets()
	defer time.AfterFunc(closeGrace, c.closeSockets).Stop()
	c.work.Wait()
	c.reserve.pool.Close()
	if c.ownsPool {
		c.pool.Close()
	}
	return nil
}

// enter counts a request as work, unless Close has begun.
func (c *Connections) enter() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open.Err() != nil {
		return false
	}
	c.work.Add(1)
	return true
}

// readKey marks the context of a request that changes nothing, and so can always be repeated.
type readKey struct{}

// inWriteKey marks the context of a read that is part of a write.
type inWriteKey struct{}

// pollKey marks the context of a read that is repeated so often, and is so small, that checking an
// idle connection first would cost more than the read. On a dead connection it moves like any other.
type pollKey struct{}

func (b *Backend) runReadInWrite(ctx context.Context, statement string, args []any, read func(sqlstore.Rows) error) error {
	return b.runRead(context.WithValue(ctx, inWriteKey{}, inWriteKey{}), statement, args, read)
}

// runRead is run for a SELECT that changes nothing and has no OFFSET.
func (b *Backend) runRead(ctx context.Context, statement string, args []any, read func(sqlstore.Rows) error) error {
	if b.behindPooler.Load() {
		statement += failOnStandby
	}
	return b.run(context.WithValue(ctx, readKey{}, readKey{}), statement, args, read)
}

// failOnStandby ends a SELECT, and makes it fail with negativeOffset on a standby, rows or no rows.
// Behind a pooler only the statement itself can tell which server it has reached.
const failOnStandby = `
OFFSET CASE WHEN pg_catalog.pg_is_in_recovery() THEN -1 ELSE 0 END`

// call is one use of withConn, over all its attempts.
type call struct {
	request func(context.Context, *pgx.Conn) error
	// statement is the text that the request sends, or the first of several that always go together.
	statement    string
	coordination bool
	// urgent says that the call is a coordination write, or part of one. It goes before the reads.
	urgent bool
	// mayMove says that the call is a read that has not yet been moved off a dead connection.
	mayMove bool
	// overdueAfter is how long an attempt runs before the watchdog asks the server about it.
	overdueAfter time.Duration
	// evicted says that the call has had its turn on the reserve, and must wait for the pool.
	evicted bool
}

// withConn makes a request, which is at most one transaction, on a connection. The request's
// context is limited to the backend's life and to the time that a server may take. The request is
// made again on another connection only if it is a read, or is known not to have applied.
func (c *Connections) withConn(ctx context.Context, statement string, request func(context.Context, *pgx.Conn) error) error {
	if !c.enter() {
		return context.Canceled
	}
	defer c.work.Done()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()

	call := call{request: request, statement: statement, coordination: driver.IsCoordination(ctx), mayMove: ctx.Value(readKey{}) != nil, overdueAfter: overdueAfter}
	call.urgent = call.coordination && (ctx.Value(readKey{}) == nil || ctx.Value(inWriteKey{}) != nil)
	if !call.urgent {
		slots := c.dataSlots
		if call.coordination {
			slots = c.readSlots
		}
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	// Every connection of the pool, and the reserve, may turn out to be bad before a new one is made.
	for spare := cap(c.dataSlots) + 2; ; spare-- {
		again, err := c.attempt(ctx, &call)
		if !again || spare == 0 || ctx.Err() != nil {
			return err
		}
	}
}

// attempt makes a call on one connection, and reports whether it should be made on another.
func (c *Connections) attempt(ctx context.Context, call *call) (again bool, err error) {
	l, err := c.acquire(ctx, call)
	if err != nil {
		return errors.Is(err, errPoolFailed), err
	}
	defer c.giveBack(l)
	if err := c.verify(ctx, l); err != nil {
		return true, err
	}
	l.session.reserved = l.endTurn != nil
	if l.session.pooled && !l.session.cockroach {
		c.behindPooler.Store(true)
	}

	running, cut := context.WithCancelCause(ctx)
	defer cut(nil)
	l.cut, l.overdueAfter = cut, call.overdueAfter
	l.preparing = !call.mayMove && l.session.mayPrepareUnseen(call.statement)
	err = c.watch(l, func() error { return call.request(running, l.conn.Conn()) })
	l.session.noteAnswer(call.statement, err)

	cause := context.Cause(running)
	switch {
	case err == nil && l.cancelSent.Load() && ctx.Value(readKey{}) == nil:
		// A cancellation also ends the wait for a synchronous standby, and the server then reports
		// success for a write that a failover would lose.
		return false, errEvicted
	case err == nil:
		return false, nil
	case ctx.Err() != nil:
		if l.conn.Conn().IsClosed() && time.Since(l.started) > overdueAfter {
			c.castDoubt()
		}
		return false, err
	case State(err) == queryCanceled && l.cancelSent.Load():
		call.evicted = true
		return true, err
	case State(err) == negativeOffset && l.session.pooled:
		abandonServer(ctx, l.conn.Conn().PgConn(), l.session)
		return true, errStandby
	case State(err) == readOnlyTransaction:
		return c.refusedAsReadOnly(ctx, l, err)
	case cause != nil:
		// The driver's error would match context.Canceled, though the caller's context has not ended.
		err, call.evicted = cause, errors.Is(cause, errEvicted)
	case !l.conn.Conn().IsClosed() || errors.Is(err, context.DeadlineExceeded): // a deadline that the request set itself
		return false, err
	}
	c.castDoubt()
	// A reply that is only slow to arrive looks lost too, so the second try gets longer.
	again, call.mayMove, call.overdueAfter = call.mayMove, false, longOverdueAfter
	return again, err
}

// refusedAsReadOnly decides what follows a write that a read-only session refused.
func (c *Connections) refusedAsReadOnly(ctx context.Context, l *loan, refusal error) (again bool, err error) {
	conn := l.conn.Conn().PgConn()
	if readOnlyByChoice(ctx, conn) {
		return false, driver.Denied(fmt.Errorf("the role or the DSN sets default_transaction_read_only: %w", refusal))
	}
	// If this connection is new, another would lead to the same server, unless a pooler chooses.
	stale := time.Since(l.session.firstSeen) > recheckAfter
	if stale || l.session.pooled {
		c.castDoubt()
		abandonServer(ctx, conn, l.session)
	}
	return stale, refusal
}

// castDoubt makes every connection answer a check before its next request.
func (c *Connections) castDoubt() {
	c.doubted.set()
	c.sweepDue.Store(true)
}

// moment is when something last happened. It is safe for concurrent use.
type moment struct{ at atomic.Pointer[time.Time] }

func (m *moment) set() { m.at.Store(new(time.Now())) }

func (m *moment) after(t time.Time) bool {
	at := m.at.Load()
	return at != nil && at.After(t)
}

func (m *moment) within(d time.Duration) bool {
	at := m.at.Load()
	return at != nil && time.Since(*at) < d
}
