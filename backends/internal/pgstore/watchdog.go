package pgstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	watchInterval = 250 * time.Millisecond
	// overdueAfter is how long a request runs before the server is asked about it, and how long it
	// may keep coordination calls from the reserve.
	overdueAfter = time.Second
	// longOverdueAfter takes its place for a request that may look lost though it is only slow.
	longOverdueAfter = 10 * overdueAfter
	// The time between two audits starts at auditInterval. It grows while they find every request
	// running, so as not to add to the load of a slow server.
	auditInterval    = time.Second
	maxAuditInterval = 3 * time.Second
	auditTimeout     = 5 * time.Second
)

var (
	errLost    = errors.New("the connection has gone silent: no reply came, and the server is not running the statement")
	errEvicted = errors.New("the statement was blocked on the last free connection, which other lease calls were waiting for")
)

// watch runs a request where the watchdog can see it.
func (c *Connections) watch(l *loan, request func() error) error {
	l.started = time.Now()
	c.mu.Lock()
	c.inFlight[l] = struct{}{}
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.inFlight, l)
	}()
	return request()
}

// evictLoop takes the reserve from a request that keeps coordination calls waiting. PostgreSQL is
// asked to cancel the statement, which then is known not to have applied and moves to the pool. If
// that does not end it, and on CockroachDB, where a cancelled statement may have committed, the
// request is cut and its outcome is unknown.
func (c *Connections) evictLoop() {
	for sleep(c.open, watchInterval) {
		waited := c.reserve.longestWait()
		if waited < overdueAfter {
			continue
		}
		c.mu.Lock()
		for l := range c.inFlight {
			switch blocked := min(waited, time.Since(l.started)); {
			case l.endTurn == nil || blocked < overdueAfter:
			case blocked >= 2*overdueAfter:
				l.cut(errEvicted)
			case !l.session.cockroach && !l.cancelSent.Swap(true):
				conn := l.conn.Conn().PgConn()
				c.work.Go(func() {
					ctx, cancel := context.WithTimeout(c.open, overdueAfter)
					defer cancel()
					_ = conn.CancelRequest(ctx) // failing that, the request is cut
				})
			}
		}
		c.mu.Unlock()
	}
}

// sweepLoop checks all idle connections at once after one has cast doubt on them, so that no
// request has to find the dead ones one by one. Those that answer stay in the pool.
func (c *Connections) sweepLoop() {
	for sleep(c.open, watchInterval) {
		if !c.sweepDue.Swap(false) {
			continue
		}
		var checks sync.WaitGroup
		for _, conn := range append(c.pool.AcquireAllIdle(c.open), c.reserve.pool.AcquireAllIdle(c.open)...) {
			checks.Go(func() {
				l := &loan{conn: conn}
				defer c.giveBack(l)
				_ = c.verify(c.sockets, l) // it closes a connection that fails
			})
		}
		checks.Wait()
	}
}

// auditLoop tells a slow request from one whose connection has gone silent, by asking the server
// on another connection what it is running. A request is cut once two audits in a row have missed
// it, since after one its reply may be on its way. An audit that fails cuts nothing.
func (c *Connections) auditLoop() {
	var interval time.Duration
	for sleep(c.open, watchInterval) {
		overdue := c.overdue()
		if len(overdue) == 0 {
			interval = 0
			continue
		}
		interval = min(interval+auditInterval, maxAuditInterval)
		running, err := c.audit()
		c.mu.Lock()
		for l, session := range overdue {
			if _, waiting := c.inFlight[l]; !waiting || err != nil {
				continue
			}
			missed := !running.includes(session) && !c.mayBePreparing(l)
			if missed {
				interval = auditInterval
			}
			if missed && l.missed {
				l.cut(errLost)
			}
			l.missed = missed
		}
		c.mu.Unlock()
		sleep(c.open, interval-watchInterval)
	}
}

// mayBePreparing reports whether it is too early to say that the server knows nothing of a request.
// Once other connections have failed, silence is the likelier cause.
func (c *Connections) mayBePreparing(l *loan) bool {
	return l.preparing && time.Since(l.started) < longOverdueAfter && !c.doubted.within(auditTimeout)
}

// overdue returns the overdue requests, each with its session's ID.
func (c *Connections) overdue() map[*loan]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	overdue := map[*loan]string{}
	for l := range c.inFlight {
		if time.Since(l.started) >= l.overdueAfter {
			overdue[l] = l.session.id
		}
	}
	return overdue
}

// audit asks the server what it is running. If neither the pool nor the reserve has a connection
// to spare, it opens one for the purpose.
func (c *Connections) audit() (activity, error) {
	ctx, cancel := context.WithTimeout(c.open, auditTimeout)
	defer cancel()
	brief, cancel := context.WithTimeout(ctx, 2*poolHeadStart)
	defer cancel()
	l, err := c.fromEither(brief, func(ctx context.Context) (*loan, error) { return c.reserve.acquire(ctx, false) })
	if err == nil {
		running, err := c.auditOn(ctx, l)
		if !errors.Is(err, errLost) {
			return running, err
		}
	}
	extra, err := pgxpool.NewWithConfig(ctx, c.reserve.pool.Config())
	if err != nil {
		return nil, err
	}
	conn, err := c.connects.acquire(ctx, extra)
	if err != nil {
		extra.Close()
		return nil, err
	}
	return c.auditOn(ctx, &loan{conn: conn, endTurn: extra.Close})
}

// auditOn uses up a loan. Its error is errLost if the connection itself has failed.
func (c *Connections) auditOn(ctx context.Context, l *loan) (activity, error) {
	defer c.giveBack(l)
	conn := l.conn.Conn().PgConn()
	// The connection may be as silent as those in question, so it has to answer a check first.
	if s := sessionOf(conn); time.Since(s.checked) > watchInterval {
		brief, cancel := context.WithTimeout(ctx, c.pingTimeout/2)
		defer cancel()
		if err := inspect(brief, conn); err != nil {
			hangUp(conn)
			c.castDoubt()
			return nil, errLost
		}
	}
	return readActivity(ctx, conn, c.doubted.within(auditTimeout))
}

// activity holds the IDs of the sessions that are at work. The value is whether the session's
// statement may be an overdue one of ours, as far as its role and its age tell.
type activity map[string]bool

// includes reports whether a session may be running an overdue request. Behind a pooler, where the
// session is not known, any statement that could be the request counts.
func (a activity) includes(session string) bool {
	if session != "" {
		_, working := a[session]
		return working
	}
	for _, couldBeOurs := range a {
		if couldBeOurs {
			return true
		}
	}
	return false
}

// A session whose state is hidden from the role, or is not tracked, counts as at work. One that
// waits for its client in the middle of a statement does too, unless other connections have failed.
const postgresActivity = `
SELECT pid, pid <> pg_catalog.pg_backend_pid() AND usename = session_user AND datname = pg_catalog.current_database()
  AND coalesce(state = 'disabled' OR query_start < pg_catalog.clock_timestamp() - interval '0.5 s', true)
FROM pg_catalog.pg_stat_activity
WHERE NOT coalesce(state LIKE 'idle%%' OR %t AND wait_event_type = 'Client', false)`

const cockroachActivity = `
SELECT session_id, user_name = current_user() AND oldest_query_start < now()::timestamp - interval '0.5 s'
FROM [SHOW CLUSTER SESSIONS] WHERE active_queries <> ''`

func readActivity(ctx context.Context, conn *pgconn.PgConn, inDoubt bool) (activity, error) {
	query := fmt.Sprintf(postgresActivity, inDoubt)
	if isCockroach(conn) {
		query = cockroachActivity
	}
	results, err := conn.Exec(ctx, query).ReadAll()
	if err != nil {
		return nil, err
	}
	running := activity{}
	for _, result := range results {
		for _, row := range result.Rows {
			running[string(row[0])] = string(row[1]) == "t"
		}
	}
	if len(running) == 0 {
		return nil, errors.New("the server does not list even the session that asks")
	}
	return running, nil
}
