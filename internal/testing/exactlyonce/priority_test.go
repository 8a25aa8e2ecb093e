package exactlyonce

import (
	"bytes"
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/cockroach"
	"github.com/metastore/metastore/internal/conformance/proxy"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// sendingText has pgx send each statement's text, so that a proxy can tell which it is.
const sendingText = "default_query_exec_mode=exec"

// renew renews the first lease through a handle, and checks that it is still the same term.
func (s service) renew(store *metastore.Store) {
	lease, err := store.AcquirePartitionLease(s.t.Context(), s.leases[0].LeaseKey, "a", time.Hour)
	require.NoError(s.t, err)
	require.Equal(s.t, s.leases[0].Fence(), lease.Fence())
}

func TestCockroachRenewsPastATransactionOfAnotherHandle(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T, string) (store *metastore.Store, beforeRenewal func()){
		"on the pool's only connection": func(t *testing.T, dsn string) (*metastore.Store, func()) {
			return testenv.Open(t, testenv.With(dsn, "pool_max_conns=1")), func() {}
		},
		"on the reserve": func(t *testing.T, dsn string) (*metastore.Store, func()) {
			pool := testenv.Pool(t, testenv.With(dsn, "pool_max_conns=1"))
			store, err := cockroach.New(t.Context(), pool, cockroach.Config{})
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, store.Close()) })
			return store, func() {
				conn, err := pool.Acquire(t.Context())
				require.NoError(t, err)
				t.Cleanup(conn.Release)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newService(t, testenv.Cockroach)
			holder, beforeRenewal := open(t, s.dsn)
			s.renew(holder)
			beforeRenewal()
			tx := s.hold(s.leases[0], 1)
			s.renew(holder)
			require.Error(t, tx.Commit())
			assert.Equal(t, nothing, s.stored())
		})
	}
}

// depose returns a handle that takes "a" for the holder, and an open transaction of the next holder.
func (s service) depose(dsn string) (*metastore.Store, *sql.Tx) {
	deposed := testenv.Open(s.t, dsn)
	s.renew(deposed)
	require.NoError(s.t, s.Store.ReleasePartitionLease(s.t.Context(), s.leases[0]))
	next, err := s.Store.AcquirePartitionLease(s.t.Context(), s.leases[0].LeaseKey, "b", time.Hour)
	require.NoError(s.t, err)
	return deposed, s.hold(next, 1)
}

func TestCockroachRefusesADeposedHolderPastAFrozenTransaction(t *testing.T) {
	t.Parallel()
	s := newService(t, testenv.Cockroach)
	deposed, _ := s.depose(s.dsn)
	_, err := deposed.AcquirePartitionLease(t.Context(), s.leases[0].LeaseKey, "a", time.Hour)
	require.ErrorIs(t, err, metastore.ErrConflict)
}

func TestCockroachSparesTheSuccessorOfADeposedHolderAtFirst(t *testing.T) {
	t.Parallel()
	s := newService(t, testenv.Cockroach)
	p, proxied := testenv.Proxy(t, s.dsn)
	deposed, tx := s.depose(testenv.With(proxied, sendingText))
	commit := sync.OnceValue(tx.Commit)
	var tries atomic.Int64
	p.Intercept(func(c proxy.Chunk) {
		if bytes.Contains(c.Data, []byte("SET epoch = epoch")) && tries.Add(1) == 2 { // the first has run by now
			_ = commit()
		}
	})
	_, err := deposed.AcquirePartitionLease(t.Context(), s.leases[0].LeaseKey, "a", time.Hour)
	require.ErrorIs(t, err, metastore.ErrConflict)
	require.NoError(t, commit())
}

func TestCockroachRenewsAtHighPriorityOnlyWhereItMayNeedTo(t *testing.T) {
	t.Parallel()
	s := newService(t, testenv.Cockroach)
	p, proxied := testenv.Proxy(t, s.dsn)
	proxied = testenv.With(proxied, sendingText)
	s.Store = testenv.Open(t, proxied)
	var ordinary atomic.Int64
	p.Intercept(func(c proxy.Chunk) {
		if bytes.Contains(c.Data, []byte("SET lease_expires_at")) && !bytes.Contains(c.Data, []byte("PRIORITY HIGH")) {
			ordinary.Add(1)
		}
	})
	s.renew(s.Store)
	_, err := s.Store.AcquirePartitionLease(t.Context(), s.leases[0].LeaseKey, "b", time.Hour)
	require.ErrorIs(t, err, metastore.ErrConflict)
	assert.Zero(t, ordinary.Load(), "by those who are not known to hold the lease")

	_, err = s.Store.AcquirePartitionLease(t.Context(), s.leases[0].LeaseKey, "a", 9*time.Second)
	require.NoError(t, err)
	assert.Zero(t, ordinary.Load(), "with a short TTL")

	s.renew(s.Store)
	s.renew(s.Store)
	assert.Positive(t, ordinary.Swap(0), "by its holder")

	// On a busy machine this handle may have met a slow renewal, which would prove nothing below.
	s.Store = testenv.Open(t, proxied)
	s.renew(s.Store)
	hurried, cancel := context.WithTimeout(t.Context(), 1900*time.Millisecond)
	defer cancel()
	_, _ = s.Store.AcquirePartitionLease(hurried, s.leases[0].LeaseKey, "a", time.Hour) // it may time out
	assert.Zero(t, ordinary.Load(), "with a near deadline")

	require.NoError(t, s.hold(s.leases[1], 1).Commit())
	s.renew(s.Store)
	assert.Zero(t, ordinary.Load(), "after a caller's transaction")
}
