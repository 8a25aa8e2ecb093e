package pgconnections

import (
	"context"
	"fmt"
	"io/fs"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/conformance/proxy"
	"github.com/metastore/metastore/internal/setup"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// checkWithoutAdditions expects a store with the topic "orders".
func checkWithoutAdditions(t *testing.T, store *metastore.Store, want error, remedy string) {
	ctx, key := t.Context(), metastore.LeaseKey{Topic: "orders"}
	_, awaited := store.AwaitNotification(ctx, "c", "", time.Minute)
	_, got := store.GetPlacement(ctx, nil)
	for _, err := range []error{awaited, got, store.Notify(ctx, "c", "1"), store.SetDrain(ctx, "a", true), store.SetPin(ctx, key, "a"), store.SetPin(ctx, key, "")} {
		require.ErrorIs(t, err, want)
		assert.ErrorContains(t, err, remedy)
	}
	require.NoError(t, store.DeleteTopic(ctx, "orders"))
	testenv.Lease(t, store, "orders", "a", time.Hour)
}

func TestAStoreWithoutTheAdditionsNamesMigrate(t *testing.T) {
	onBoth(t, func(t *testing.T, dsn string) {
		testenv.Lease(t, testenv.Open(t, dsn), "orders", "a", time.Hour)
		_, err := testenv.Pool(t, dsn).Exec(t.Context(), `DROP TABLE metastore_notifications, metastore_drains, metastore_pins, metastore_additions`)
		require.NoError(t, err)
		checkWithoutAdditions(t, testenv.Open(t, testenv.With(dsn, "migrate=false")), metastore.ErrIncompatible, "metastore migrate")
	})
}

func TestARoleWithoutGrantsOnTheAdditionsIsToldOfThem(t *testing.T) {
	onBoth(t, func(t *testing.T, dsn string) {
		var limited string
		if isCockroach(t, dsn) {
			testenv.Cockroach.MaySpawn(t) // a user belongs to the whole server
			testenv.Lease(t, testenv.Open(t, dsn), "orders", "a", time.Hour)
			u := testenv.ParseDSN(t, dsn)
			u.User = url.User(testenv.UniqueName())
			testenv.ExecSQL(t, dsn, `CREATE USER `+u.User.Username())
			testenv.ExecSQL(t, dsn, fmt.Sprintf(`GRANT SELECT ON DATABASE %s TO %s; GRANT SELECT, INSERT, UPDATE, DELETE ON TABLE %[1]s.* TO %[2]s`, u.Path[1:], u.User.Username()))
			limited = u.String()
		} else {
			limited = asNewRole(t, dsn, "ALL", "LOGIN")
		}
		_, err := testenv.Pool(t, dsn).Exec(t.Context(),
			`REVOKE ALL ON TABLE metastore_notifications, metastore_drains, metastore_pins, metastore_additions FROM `+testenv.ParseDSN(t, limited).User.Username())
		require.NoError(t, err)
		checkWithoutAdditions(t, testenv.Open(t, limited), fs.ErrPermission, "GRANT SELECT, INSERT, UPDATE, DELETE ON metastore_")
	})
}

func TestPinsOfAnEarlierTopicNeverShowAndAreSwept(t *testing.T) {
	onBoth(t, func(t *testing.T, dsn string) {
		ctx, store, pool := t.Context(), testenv.Open(t, dsn), testenv.Pool(t, dsn)
		testenv.Lease(t, store, "orders", "a", time.Hour)
		keys := testenv.Keys("orders", "g", 2)
		for _, key := range keys {
			require.NoError(t, store.SetPin(ctx, key, "old"))
		}
		for _, table := range []string{"topics", "partitions", "partition_leases"} { // as code that knows no pins deletes a topic
			_, err := pool.Exec(ctx, `DELETE FROM `+table)
			require.NoError(t, err)
		}
		testenv.Lease(t, store, "orders", "a", time.Hour)
		require.NoError(t, store.SetPin(ctx, keys[1], "new"))
		placement, err := store.GetPlacement(ctx, new("g"))
		require.NoError(t, err)
		assert.Equal(t, []metastore.Pin{{LeaseKey: keys[1], Name: "new"}}, placement.Pins)
		require.NoError(t, store.DeleteTopic(ctx, "orders"))
		assert.Zero(t, testenv.Value[int](t, pool, `SELECT count(*) FROM metastore_pins`))
	})
}

func TestABulkReleaseTakesAFewStatements(t *testing.T) {
	onBoth(t, func(t *testing.T, dsn string) {
		p, proxied := testenv.Proxy(t, dsn)
		store := testenv.Open(t, proxied)
		leases := testenv.LeaseAll(t, store, "wide", "g", 2500)
		var statements atomic.Int64
		p.Intercept(func(chunk proxy.Chunk) {
			if chunk.Reply && containsAny(chunk.Data, "INSERT 0 ", "UPDATE ") {
				statements.Add(1)
			}
		})
		require.NoError(t, store.ReleasePartitionLeases(t.Context(), leases))
		assert.EqualValues(t, 2, statements.Load())
		live, err := store.ListPartitionLeases(t.Context(), metastore.LeaseFilter{})
		require.NoError(t, err)
		assert.Empty(t, live)
	})
}

func TestALongTransactionDelaysTheIndexAndNotTheRenewals(t *testing.T) {
	t.Parallel()
	ctx, dsn := t.Context(), testenv.Postgres.DSN(t)
	running, pool := testenv.Open(t, dsn), testenv.Pool(t, dsn)
	lease := testenv.Lease(t, running, "orders", "a", time.Hour)
	_, err := pool.Exec(ctx, `DROP INDEX partition_leases_by_epoch`)
	require.NoError(t, err)
	indexed := func() bool {
		return testenv.Value[bool](t, pool, `SELECT to_regclass('partition_leases_by_epoch') IS NOT NULL`)
	}
	long, err := pool.Begin(ctx)
	require.NoError(t, err)
	defer func() { _ = long.Rollback(ctx) }()
	_, err = long.Exec(ctx, `ANALYZE partition_leases`)
	require.NoError(t, err)

	opened, migrated := make(chan error, 1), make(chan error, 1)
	openAndClose := func(ctx context.Context, result chan<- error) {
		store, err := metastore.Open(ctx, dsn)
		if err == nil {
			err = store.Close()
		}
		result <- err
	}
	go openAndClose(ctx, opened)
	go openAndClose(setup.Complete(ctx), migrated)
	for len(opened) == 0 || len(migrated) == 0 {
		brief, cancel := context.WithTimeout(ctx, soon)
		_, err := running.AcquirePartitionLease(brief, lease.LeaseKey, "a", time.Hour)
		cancel()
		require.NoError(t, err)
		time.Sleep(50 * time.Millisecond)
	}
	require.NoError(t, <-opened)
	assert.ErrorContains(t, <-migrated, "lock timeout")
	assert.False(t, indexed())

	require.NoError(t, long.Rollback(ctx))
	testenv.Open(t, dsn)
	assert.True(t, indexed())
}
