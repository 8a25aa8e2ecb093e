package pgconnections

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/conformance/proxy"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// fullPool returns a handle behind a proxy, with at least three connections open.
func fullPool(t *testing.T, dsn string, open opener) (*metastore.Store, *proxy.Proxy) {
	p, proxied := testenv.Proxy(t, dsn)
	store := open(t, testenv.With(proxied, "pool_max_conns=4&pool_min_conns=4"))
	t.Cleanup(p.CutAll) // or a service's pool would wait for its silent connections as it closes
	testenv.Lease(t, store, "orders", "a", time.Hour)
	require.Eventually(t, func() bool { return len(p.Conns()) >= 3 }, soon, 10*time.Millisecond)
	require.NoError(t, errors.Join(several(12, func(int) error { return read(t.Context(), store) })()...))
	return store, p
}

func TestReadsMoveOffConnectionsThatGoSilent(t *testing.T) {
	onBothBothWays(t, func(t *testing.T, dsn string, open opener) {
		store, p := fullPool(t, dsn, open)
		p.SilenceAll()
		ctx := within(t, soon)
		require.NoError(t, errors.Join(several(12, func(int) error { return read(ctx, store) })()...))
		coordinate(t, store, "orders")
	})
}

func TestConnectionsThatWentSilentWhileIdleAreReplaced(t *testing.T) {
	onBothBothWays(t, func(t *testing.T, dsn string, open opener) {
		store, p := fullPool(t, dsn, open)
		p.SilenceAll()
		time.Sleep(1100 * time.Millisecond) // after a second a pool pings a connection before it lends it
		ctx := within(t, 14*time.Second)    // and keeps a silent one's place for 15 s
		require.NoError(t, errors.Join(several(12, func(i int) error {
			return errors.Join(read(ctx, store), store.UpdateHighWatermark(ctx, "orders", 0, int64(i), metastore.Unfenced))
		})()...))
		coordinate(t, store, "orders")
	})
}

func TestAWriteWhoseReplyIsLostIsCutAndNotRepeated(t *testing.T) {
	onBoth(t, func(t *testing.T, dsn string) {
		store, p := fullPool(t, dsn, func(t *testing.T, dsn string) *metastore.Store { return testenv.Open(t, dsn) })
		p.SilenceAll()
		p.Intercept(func(chunk proxy.Chunk) {
			if chunk.Reply && containsAny(chunk.Data, "INSERT 0 1") {
				chunk.Conn.Silence()
			}
		})
		require.NoError(t, read(within(t, soon), store))
		ctx := within(t, soon+8*time.Second) // CockroachDB may first be given 10 s to prepare it
		err := store.RegisterAgent(ctx, metastore.AgentInfo{ID: "b"})
		require.ErrorIs(t, err, metastore.ErrUnavailable)
		require.NoError(t, ctx.Err())
		assert.ErrorContains(t, err, "silent")
		_, err = store.GetAgent(ctx, "b")
		assert.NoError(t, err)
	})
}

func TestALockWaitIsNotCutWhenOtherConnectionsDie(t *testing.T) {
	t.Parallel()
	for _, backend := range []testenv.Backend{testenv.Postgres, testenv.PgBouncer, testenv.Cockroach} {
		t.Run(backend.Name, func(t *testing.T) {
			t.Parallel()
			dsn := backend.DSN(t)
			direct := dsn
			if backend.Name == testenv.PgBouncer.Name {
				_, schema := testenv.DriverDSN(t, dsn)
				direct = testenv.With(testenv.Postgres.Server(t), "schema="+schema)
			}
			p, proxied := testenv.Proxy(t, dsn)
			name := testenv.UniqueName()
			store := testenv.Open(t, testenv.With(proxied, "application_name="+name))
			lease := testenv.Lease(t, store, "orders", "a", time.Hour)
			unlock := lock(t, direct, `UPDATE partition_leases SET acquired_at = 1`)
			renewal := several(1, func(int) error {
				_, err := store.AcquirePartitionLease(t.Context(), lease.LeaseKey, "a", time.Hour)
				return err
			})
			awaitBlocked(t, direct, name, 1)

			// The blocked connection is quiet, so these are the audits' connections. Each is cut after
			// its answer, and a request that is taken for lost is cut after the second.
			audits := make(chan struct{}, 100)
			p.Intercept(func(chunk proxy.Chunk) {
				if !chunk.Reply && containsAny(chunk.Data, "pg_stat_activity", "CLUSTER SESSIONS") {
					audits <- struct{}{}
					time.AfterFunc(500*time.Millisecond, chunk.Conn.Cut)
				}
			})
			for range 3 {
				select {
				case <-audits:
				case <-time.After(soon):
					require.FailNow(t, "the audits have stopped")
				}
			}
			unlock()
			assert.NoError(t, renewal()[0])
		})
	}
}

// CockroachDB does not list a statement while it prepares it, which waits for a schema change of its table.
func TestAWaitToPrepareIsNotTakenForSilence(t *testing.T) {
	t.Parallel()
	dsn := testenv.Cockroach.DSN(t)
	p, proxied := testenv.Proxy(t, dsn)
	store := testenv.Open(t, testenv.With(proxied, "pool_ping_timeout=1m")) // so that no slow check casts doubt
	testenv.Lease(t, store, "orders", "a", time.Hour)
	unlock := lock(t, dsn, `ALTER TABLE consumer_offsets ADD COLUMN other INT`)
	audits := make(chan struct{}, 100)
	p.Intercept(func(chunk proxy.Chunk) {
		if !chunk.Reply && containsAny(chunk.Data, "CLUSTER SESSIONS") {
			audits <- struct{}{}
		}
	})
	committed := make(chan error, 1)
	go func() {
		committed <- store.CommitOffset(t.Context(), metastore.ConsumerOffset{ConsumerGroup: "g", Topic: "orders", Offset: 4}, metastore.Unfenced)
	}()
	for range 3 { // A request that is taken for lost is cut after the second.
		select {
		case <-audits:
		case err := <-committed:
			require.FailNow(t, "the commit did not wait", "%v", err)
		}
	}
	unlock()
	assert.NoError(t, <-committed)
}

func TestCloseLeavesNothingOfSilentConnections(t *testing.T) {
	onBoth(t, func(t *testing.T, dsn string) {
		store, p := fullPool(t, dsn, func(t *testing.T, dsn string) *metastore.Store { return testenv.Open(t, dsn) })
		sent := make(chan struct{}, 100)
		p.Intercept(func(chunk proxy.Chunk) {
			chunk.Conn.Silence()
			sent <- struct{}{}
		})
		reads := several(3, func(int) error { return read(t.Context(), store) })
		<-sent
		closed := make(chan error, 1)
		go func() { closed <- store.Close() }()
		select {
		case err := <-closed:
			require.NoError(t, err)
		case <-time.After(14 * time.Second):
			require.FailNow(t, "Close is waiting out pgx's 15 s")
		}
		for _, err := range reads() {
			assert.ErrorIs(t, err, metastore.ErrClosed)
			assert.NotErrorIs(t, err, context.Canceled)
		}
		assert.Eventually(t, func() bool { return len(p.Conns()) == 0 }, soon, 10*time.Millisecond)
	})
}
