// Package suite runs the conformance suite on a built-in backend, with every option that applies.
package suite

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore/conformance"
	"github.com/metastore/metastore/internal/testing/servers"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// longWaitVariable, if it is not empty, adds the wait of over a minute.
const longWaitVariable = "METASTORE_TEST_LONG_WAIT"

// Run runs the suite beside the package's other parallel tests.
func Run(t *testing.T, newDSN func(*testing.T) string, opts ...conformance.Option) {
	t.Parallel()
	if os.Getenv(longWaitVariable) != "" {
		opts = append(opts, conformance.WithLongWait())
	}
	conformance.Run(t, newDSN, opts...)
}

// Starter starts a server, which may stand in front of the one that the last Starter started.
type Starter func(ctx context.Context, behind *servers.Server) (*servers.Server, error)

// Alone is the Starter of a server that needs no other.
func Alone(start func(context.Context) (*servers.Server, error)) Starter {
	return func(ctx context.Context, _ *servers.Server) (*servers.Server, error) { return start(ctx) }
}

// RunOnServer is Run on the backend's shared server. If tests may start servers, the case that
// restarts one gets its own, which are killed and started again together.
func RunOnServer(t *testing.T, b testenv.Backend, starters []Starter, opts ...conformance.Option) {
	b.Server(t)
	if !b.Spawns() {
		Run(t, b.NewDSN, opts...)
		return
	}
	var own []*servers.Server
	newDSN := func(t *testing.T) string {
		if !strings.Contains(t.Name(), "/RestartOfTheServer") {
			return b.DSN(t)
		}
		var last *servers.Server
		for _, start := range starters {
			server, err := start(t.Context(), last)
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, server.Close()) })
			own, last = append(own, server), server
		}
		return b.DSNOn(t, last)
	}
	Run(t, newDSN, append(opts, conformance.WithRestart(func(ctx context.Context) error {
		for _, server := range own {
			server.Kill()
		}
		for _, server := range own {
			if err := server.Start(ctx); err != nil {
				return err
			}
		}
		return nil
	}))...)
}

// The statements of the options, for every SQL backend.
const (
	countRows = `SELECT (SELECT count(*) FROM topics) + (SELECT count(*) FROM partitions)
	+ (SELECT count(*) FROM segments) + (SELECT count(*) FROM consumer_offsets)
	+ (SELECT count(*) FROM agents) + (SELECT count(*) FROM partition_leases)
	+ (SELECT count(*) FROM metastore_start_offsets) + (SELECT count(*) FROM metastore_notifications)`
	raiseVersion = `UPDATE metastore_migrations SET version = 99 WHERE version = 1 RETURNING version`
)

// SQLOptions returns the options of a SQL backend, given a way to run a statement that returns a number.
func SQLOptions(query func(ctx context.Context, dsn, statement string) (int, error)) []conformance.Option {
	return []conformance.Option{
		conformance.WithKeyCount(func(ctx context.Context, dsn string) (int, error) { return query(ctx, dsn, countRows) }),
		conformance.WithNewerFormat(func(ctx context.Context, dsn string) error {
			_, err := query(ctx, dsn, raiseVersion)
			return err
		}),
	}
}

// PostgresOptions returns the options of PostgreSQL and CockroachDB.
func PostgresOptions(t *testing.T) []conformance.Option {
	return SQLOptions(func(ctx context.Context, dsn, statement string) (n int, err error) {
		driverDSN, schema := testenv.DriverDSN(t, dsn)
		conn, err := pgx.Connect(ctx, driverDSN)
		if err != nil {
			return 0, err
		}
		defer func() { assert.NoError(t, conn.Close(ctx)) }()
		// One transaction, so that a pooler keeps the search path for the statement and no longer.
		err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			if schema != "" {
				if _, err := tx.Exec(ctx, "SET LOCAL search_path = "+schema); err != nil {
					return err
				}
			}
			return tx.QueryRow(ctx, statement).Scan(&n)
		})
		return n, err
	})
}
