package postgres_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/metastore/metastore/backends/postgres"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func TestConcurrentCommitsShareTransactions(t *testing.T) {
	dsn := testenv.Postgres.DSN(t)
	store := testenv.Open(t, dsn)
	var callers errgroup.Group
	for _, lease := range testenv.LeaseAll(t, store, "wide", "g", 200) {
		callers.Go(func() error { return testenv.Commit(t.Context(), store, lease, 1) })
	}
	require.NoError(t, callers.Wait())
	assert.Less(t, testenv.Value[int](t, testenv.Pool(t, dsn), `SELECT count(DISTINCT xmin::text) FROM consumer_offsets`), 100)
}

// More callers wait on the blocked row than the pool has connections.
func TestABlockedRowStallsOnlyItsOwnCallers(t *testing.T) {
	for _, table := range []string{"partition_leases", "consumer_offsets"} {
		dsn := testenv.Postgres.DSN(t)
		store := testenv.Open(t, testenv.With(dsn, "pool_max_conns=4"))
		leases := testenv.LeaseAll(t, store, "wide", "g", 16)
		require.NoError(t, testenv.Commit(t.Context(), store, leases[0], 0))
		unblock := hold(t, dsn, `SELECT 1 FROM `+table+` WHERE partition_id = 0 FOR UPDATE`)
		var blocked, others errgroup.Group
		for range 6 {
			blocked.Go(func() error { return testenv.Commit(t.Context(), store, leases[0], 7) })
		}
		for _, lease := range leases[1:] {
			others.Go(func() error {
				return errors.Join(testenv.Commit(t.Context(), store, lease, 1), testenv.Commit(t.Context(), store, lease, 2), store.ReleasePartitionLease(t.Context(), lease))
			})
		}
		require.NoError(t, others.Wait(), table)
		unblock(0)
		require.NoError(t, blocked.Wait(), table)
	}
}

// counter counts the statements of a pool.
type counter struct{ atomic.Int64 }

func (c *counter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.Add(1)
	return ctx
}

func (*counter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestTheFrequentCallsAreOneStatement(t *testing.T) {
	driverDSN, schema := testenv.DriverDSN(t, testenv.Postgres.DSN(t))
	config, err := pgxpool.ParseConfig(driverDSN)
	require.NoError(t, err)
	var statements counter
	config.ConnConfig.Tracer = &statements
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	defer pool.Close()
	store, err := postgres.New(t.Context(), pool, postgres.Config{Schema: schema})
	require.NoError(t, err)
	lease := testenv.LeaseAll(t, store, "wide", "g", 1)[0]

	statements.Store(0)
	_, renewErr := store.AcquirePartitionLease(t.Context(), lease.LeaseKey, lease.LeaderAgentID, time.Hour)
	_, getErr := store.GetPartitionLease(t.Context(), lease.LeaseKey)
	require.NoError(t, errors.Join(renewErr, getErr, testenv.Commit(t.Context(), store, lease, 1), store.ReleasePartitionLease(t.Context(), lease)))
	assert.EqualValues(t, 4, statements.Load())
}
