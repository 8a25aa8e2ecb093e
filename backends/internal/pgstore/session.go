package pgstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// recheckAfter is how long a connection may be idle before it is checked again.
const recheckAfter = time.Second

var errStandby = errors.New("the server is a standby, whose reads may be stale; connect to the primary")

// session is what is known of the server's end of a connection. It is kept with the connection, and
// only the connection's holder touches it.
type session struct {
	// id is the server's name for the session, or "" if it has none that lasts.
	id string
	// pooled says that a pooler stands between, so each transaction may run in another session.
	pooled bool
	// cockroach says that the server is CockroachDB.
	cockroach bool
	// reserved says that the connection is the reserve.
	reserved bool

	firstSeen, checked, answered time.Time
	// prepared are the statements whose last run here succeeded. It is kept only for CockroachDB.
	prepared map[string]bool
}

// mayPrepareUnseen reports whether the session could look idle while it works on a statement. CockroachDB
// lists none until it is prepared, which waits for its tables' descriptors, as during a schema change.
func (s *session) mayPrepareUnseen(statement string) bool {
	return s.cockroach && !s.prepared[statement]
}

// noteAnswer records the end of a request. After an error the driver prepares the statement anew.
func (s *session) noteAnswer(statement string, err error) {
	if s.answered = time.Now(); s.cockroach {
		s.prepared[statement] = err == nil
	}
}

const sessionKey = "metastore.session"

func sessionOf(conn *pgconn.PgConn) *session {
	s, ok := conn.CustomData()[sessionKey].(*session)
	if !ok {
		s = &session{firstSeen: time.Now(), cockroach: isCockroach(conn), prepared: map[string]bool{}}
		conn.CustomData()[sessionKey] = s
	}
	return s
}

func isCockroach(conn *pgconn.PgConn) bool { return conn.ParameterStatus("crdb_version") != "" }

// verify checks a connection that is new, has been idle or is in doubt. A primary cannot become a
// standby without closing its connections, so one in steady use needs no check. Behind a
// pooler the server can change at any time, and reads check for themselves: see failOnStandby.
func (c *Connections) verify(ctx context.Context, l *loan) error {
	conn := l.conn.Conn().PgConn()
	l.session = sessionOf(conn)
	timeout := c.pingTimeout
	switch s := l.session; {
	case s.checked.IsZero():
	case c.doubted.after(s.checked):
		timeout /= 2
	case ctx.Value(pollKey{}) != nil:
		return nil
	case time.Since(s.answered) > recheckAfter && (c.ownsPool || l.endTurn != nil): // a shared pool has pinged it
	default:
		return nil
	}
	if l.session.pooled { // the check may have to queue in the pooler
		timeout *= 2
	}
	brief, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	began := time.Now()
	err := inspect(brief, conn)
	if err == nil || ctx.Err() != nil {
		return err
	}
	hangUp(conn)
	if !c.doubted.after(l.session.checked) || l.session.checked.IsZero() {
		c.castDoubt()
	}
	if errors.Is(err, errStandby) && !c.ownsPool {
		c.poolFailed.set()
	}
	if brief.Err() != nil {
		return fmt.Errorf("a connection did not answer in %v", time.Since(began).Round(time.Millisecond))
	}
	return err
}

// inspect asks the server which session a connection has, and refuses a standby. It does not go by
// the in_hot_standby that a server announces, because a pooler repeats that from an earlier server.
func inspect(ctx context.Context, conn *pgconn.PgConn) error {
	s, began := sessionOf(conn), time.Now()
	query := `SELECT pg_catalog.pg_backend_pid(); SELECT pg_catalog.pg_is_in_recovery()`
	if s.cockroach {
		query = `SELECT pg_backend_pid(); SELECT false`
	}
	values, err := firstColumn(ctx, conn, query)
	if err != nil {
		return err
	}
	if len(values) != 2 {
		return fmt.Errorf("the server gave %d rows for %q", len(values), query)
	}
	// A pooler makes up the process ID that it announces. Old CockroachDB versions announce none.
	s.pooled = conn.PID() != 0 && values[0] != strconv.FormatUint(uint64(conn.PID()), 10)
	switch {
	case values[1] == "t":
		abandonServer(ctx, conn, s)
		return errStandby
	case s.pooled:
		s.id = ""
	case !s.cockroach:
		s.id = values[0]
	case s.checked.IsZero():
		if s.id, err = cockroachSessionID(ctx, conn); err != nil {
			return err
		}
	}
	s.checked, s.answered = began, time.Now()
	return nil
}

// cockroachSessionID returns "" if the server will not say.
func cockroachSessionID(ctx context.Context, conn *pgconn.PgConn) (string, error) {
	ids, err := firstColumn(ctx, conn, `SHOW session_id`)
	if State(err) == UnknownSetting { // an old version: find the session that is running this very statement
		ids, err = firstColumn(ctx, conn, `SELECT session_id FROM [SHOW LOCAL SESSIONS] WHERE active_queries LIKE '%`+rand.Text()+`%'`)
	}
	switch {
	case conn.IsClosed():
		return "", err
	case len(ids) == 1:
		return ids[0], nil
	}
	return "", nil
}

// abandonServer closes a connection that leads to the wrong server. A pooler would keep its own
// connection to that server, unless the client leaves in the middle of a transaction.
func abandonServer(ctx context.Context, conn *pgconn.PgConn, s *session) {
	if s.pooled {
		_ = conn.Exec(ctx, "BEGIN").Close() // the connection is closed either way
	}
	hangUp(conn)
}

// readOnlyByChoice reports whether a session is read-only because of its role or its DSN, rather
// than because of the state of the server or the database.
func readOnlyByChoice(ctx context.Context, conn *pgconn.PgConn) bool {
	query := `
SELECT setting FROM pg_catalog.pg_settings WHERE name = 'default_transaction_read_only'
  AND source IN ('user', 'database user', 'client', 'session') AND NOT pg_catalog.pg_is_in_recovery()`
	if isCockroach(conn) {
		query = `SHOW default_transaction_read_only`
	}
	values, err := firstColumn(ctx, conn, query)
	return err == nil && len(values) == 1 && values[0] == "on"
}

// firstColumn runs statements in one round trip, whatever the pool's query mode, and returns the
// first value of each row as text.
func firstColumn(ctx context.Context, conn *pgconn.PgConn, statements string) ([]string, error) {
	results, err := conn.Exec(ctx, statements).ReadAll()
	var values []string
	for _, result := range results {
		for _, row := range result.Rows {
			values = append(values, string(row[0]))
		}
	}
	return values, err
}
