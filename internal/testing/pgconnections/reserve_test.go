package pgconnections

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/lane"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func TestCoordinationGetsPastTheServicesQueries(t *testing.T) {
	onBoth(t, func(t *testing.T, dsn string) {
		p, proxied := testenv.Proxy(t, dsn)
		config := testenv.Pool(t, testenv.With(proxied, "pool_max_conns=2")).Config()
		var hooked atomic.Int32
		config.BeforeConnect = func(context.Context, *pgx.ConnConfig) error {
			hooked.Add(1)
			return nil
		}
		pool, err := pgxpool.NewWithConfig(t.Context(), config)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		store := share(t, dsn, pool)
		testenv.Lease(t, store, "orders", "a", time.Hour)

		free := occupy(t, pool)
		reads := several(20, func(int) error { return read(t.Context(), store) })
		coordinate(t, store, "orders")
		assert.GreaterOrEqual(t, int(hooked.Load()), 3, "the reserve is made with the pool's hooks")
		free()
		require.NoError(t, errors.Join(reads()...))

		require.NoError(t, store.Close())
		assert.Eventually(t, func() bool { return len(p.Conns()) == 2 }, soon, 10*time.Millisecond, "only the service's stay")
	})
}

func TestCoordinationGetsPastTheHandlesOwnBlockedCalls(t *testing.T) {
	onBothBothWays(t, func(t *testing.T, dsn string, open opener) {
		name := testenv.UniqueName()
		store := open(t, testenv.With(dsn, "pool_max_conns=3&application_name="+name))
		testenv.Lease(t, store, "orders", "a", time.Hour)
		testenv.Lease(t, store, "locked", "a", time.Hour)
		unlock := lock(t, dsn, `UPDATE topics SET partition_count = 2 WHERE name = 'locked'`)
		updates := several(12, func(int) error {
			_, err := store.UpdateTopic(t.Context(), "locked", metastore.TopicUpdate{Retention: new(time.Hour)})
			return err
		})
		awaitBlocked(t, dsn, name, 2)
		require.NoError(t, store.RegisterAgent(within(t, soon), metastore.AgentInfo{ID: "a"}))
		unlock()
		assert.NoError(t, errors.Join(updates()...))
	})
}

func TestBlockedAcquiresDoNotStopHeartbeats(t *testing.T) {
	onBoth(t, func(t *testing.T, dsn string) {
		name := testenv.UniqueName()
		pool := testenv.Pool(t, testenv.With(dsn, "pool_max_conns=2&application_name="+name))
		store := share(t, dsn, pool)
		lease := testenv.Lease(t, store, "orders", "a", time.Hour)
		unlock := lock(t, dsn, `UPDATE partition_leases SET acquired_at = 1`)
		free := occupy(t, pool)
		renewals := several(30, func(int) error {
			_, err := store.AcquirePartitionLease(t.Context(), lease.LeaseKey, "a", time.Hour)
			return err
		})
		awaitBlocked(t, dsn, name, 1)
		require.NoError(t, store.RegisterAgent(within(t, soon), metastore.AgentInfo{ID: "b"}))
		unlock()
		free()
		for _, err := range renewals() {
			if err != nil { // it was evicted, and the server did not confirm that it had not applied
				assert.ErrorIs(t, err, metastore.ErrUnavailable)
				assert.NotErrorIs(t, err, context.Canceled)
			}
		}
	})
}

func TestACoordinatorsBlockedReadsDoNotStopHeartbeats(t *testing.T) {
	t.Parallel()
	dsn, name := testenv.Postgres.DSN(t), testenv.UniqueName()
	store := testenv.Open(t, testenv.With(dsn, "pool_max_conns=3&application_name="+name))
	testenv.Lease(t, store, "orders", "a", time.Hour)
	unlock := lock(t, dsn, `LOCK TABLE metastore_drains`)
	reads := several(50, func(int) error {
		_, err := store.GetPlacement(lane.Coordination(t.Context()), nil)
		return err
	})
	awaitBlocked(t, dsn, name, 2)
	coordinate(t, store, "orders")
	blocked := `SELECT count(*) FROM pg_stat_activity WHERE application_name = $1 AND wait_event_type = 'Lock'`
	assert.LessOrEqual(t, testenv.Value[int](t, testenv.Pool(t, dsn), blocked, name), 2, "the reads leave one connection free")
	unlock()
	assert.NoError(t, errors.Join(reads()...))
}

func TestAHandleKeepsToPoolMaxConns(t *testing.T) {
	onBoth(t, func(t *testing.T, dsn string) {
		p, proxied := testenv.Proxy(t, dsn)
		store := testenv.Open(t, testenv.With(proxied, "pool_max_conns=3&pool_min_conns=3"))
		testenv.Lease(t, store, "orders", "a", time.Hour)
		require.NoError(t, errors.Join(several(40, func(i int) error {
			readErr, err := read(t.Context(), store), store.RegisterAgent(t.Context(), metastore.AgentInfo{ID: fmt.Sprint(i)})
			if err != nil && strings.Contains(err.Error(), "last free connection") { // a slow write is evicted from the reserve
				err = nil
			}
			return errors.Join(readErr, err)
		})()...))
		assert.Eventually(t, func() bool { return len(p.Conns()) <= 3 }, soon, 10*time.Millisecond)
		require.NoError(t, store.Close())
		assert.Eventually(t, func() bool { return len(p.Conns()) == 0 }, soon, 10*time.Millisecond)
	})
}

// asNewRole makes a store and a role with some rights on it, and returns the role's DSN.
func asNewRole(t *testing.T, dsn, rights, attributes string) string {
	testenv.Postgres.MaySpawn(t) // a role belongs to the whole server, so only on one of our own
	testenv.Lease(t, testenv.Open(t, dsn), "orders", "a", time.Hour)
	_, role := testenv.DriverDSN(t, dsn)
	testenv.ExecSQL(t, dsn, fmt.Sprintf(`CREATE ROLE %s LOGIN PASSWORD 'pw'; ALTER ROLE %[1]s %[3]s;
GRANT USAGE ON SCHEMA %[1]s TO %[1]s; GRANT %[2]s ON ALL TABLES IN SCHEMA %[1]s TO %[1]s`, role, rights, attributes))
	u := testenv.ParseDSN(t, dsn)
	u.User = url.UserPassword(role, "pw")
	return u.String()
}

func TestARefusedReserveLeavesThePool(t *testing.T) {
	t.Parallel()
	dsn := asNewRole(t, testenv.Postgres.DSN(t), "ALL", "CONNECTION LIMIT 1")
	config := testenv.Pool(t, testenv.With(dsn, "pool_max_conns=1")).Config()
	var dialled atomic.Int32
	config.BeforeConnect = func(context.Context, *pgx.ConnConfig) error {
		dialled.Add(1)
		return nil
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	store := share(t, dsn, pool)

	free := occupy(t, pool)
	before := dialled.Load() // more than 1 if a slow start has caused a probe or an audit
	ctx := within(t, time.Second)
	require.ErrorIs(t, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "a"}), context.DeadlineExceeded, "it waits for the pool")
	require.LessOrEqual(t, dialled.Load(), before+1)
	require.Greater(t, dialled.Load(), int32(1), "the reserve was tried")
	free()
	coordinate(t, store, "orders")
}
