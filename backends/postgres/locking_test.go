package postgres_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// hold runs a statement in a transaction, and returns a function that waits until another
// connection is blocked by it and then for a further while, and commits.
func hold(t *testing.T, dsn, statement string) (commit func(after time.Duration)) {
	pool := testenv.Pool(t, dsn)
	tx, err := pool.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	_, err = tx.Exec(t.Context(), statement)
	require.NoError(t, err)
	return func(after time.Duration) {
		require.Eventually(t, func() bool {
			var blocked bool
			err := pool.QueryRow(t.Context(), `SELECT EXISTS (SELECT 1 FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid)))`,
				int32(tx.Conn().PgConn().PID())).Scan(&blocked)
			return err == nil && blocked
		}, time.Minute, 5*time.Millisecond)
		time.Sleep(after)
		require.NoError(t, tx.Commit(t.Context()))
	}
}

func TestAWriteThatMeetsATakeoverIsFenced(t *testing.T) {
	dsn := testenv.Postgres.DSN(t)
	store := testenv.Open(t, dsn)
	lease := testenv.Lease(t, store, "orders", "a", time.Hour)
	commit := hold(t, dsn, `UPDATE partition_leases SET epoch = epoch + 1`)
	result := make(chan error, 1)
	go func() { result <- store.UpdateHighWatermark(t.Context(), "orders", 0, 7, lease.Fence()) }()
	commit(0)
	assert.ErrorIs(t, <-result, metastore.ErrFenced)
}

func TestALeaseThatWaitedForALockIsTimedFromAfterIt(t *testing.T) {
	const ttl, wait = time.Hour, 400 * time.Millisecond
	for _, released := range []bool{true, false} {
		dsn := testenv.Postgres.DSN(t)
		store := testenv.Open(t, dsn)
		first := testenv.Lease(t, store, "orders", "a", ttl)
		if released {
			require.NoError(t, store.ReleasePartitionLease(t.Context(), first))
		} else { // It runs out during the wait. An acquire with so short a TTL would fail on a slow server.
			_, err := testenv.Pool(t, dsn).Exec(t.Context(), `UPDATE partition_leases SET lease_expires_at = acquired_at + $1`, wait.Milliseconds()/2)
			require.NoError(t, err)
		}
		commit := hold(t, dsn, `SELECT 1 FROM partition_leases FOR UPDATE`)
		result := make(chan metastore.PartitionLease, 1)
		go func() {
			lease, err := store.AcquirePartitionLease(t.Context(), first.LeaseKey, "a", ttl)
			assert.NoError(t, err)
			result <- lease
		}()
		commit(wait)
		assert.GreaterOrEqual(t, (<-result).ExpiresAt.Sub(first.AcquiredAt), wait+ttl)
	}
}

func TestCloseEndsACallThatIsBlocked(t *testing.T) {
	dsn := testenv.Postgres.DSN(t)
	store := testenv.Open(t, dsn)
	lease := testenv.Lease(t, store, "orders", "a", time.Hour)
	hold(t, dsn, `SELECT 1 FROM partition_leases FOR UPDATE`)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- store.ReleasePartitionLease(t.Context(), lease) }()
	require.ErrorIs(t, store.ReleasePartitionLease(ctx, lease), context.DeadlineExceeded)
	require.NoError(t, store.Close())
	assert.ErrorIs(t, <-result, metastore.ErrClosed)
}

func TestContentionIsRetriedAtAnyDefaultIsolation(t *testing.T) {
	for _, isolation := range []string{"read%20committed", "repeatable%20read", "serializable"} {
		store := testenv.Open(t, testenv.With(testenv.Postgres.DSN(t), "default_transaction_isolation="+isolation))
		fence := testenv.Lease(t, store, "orders", "a", time.Hour).Fence()
		var group sync.WaitGroup
		var added atomic.Int32
		for i := range int64(32) {
			group.Go(func() {
				assert.NoError(t, store.UpdateHighWatermark(t.Context(), "orders", 0, i, fence))
				err := store.AddSegment(t.Context(), metastore.SegmentInfo{Topic: "orders", BaseOffset: i, EndOffset: 100 + i}, fence)
				if err == nil {
					added.Add(1)
				} else {
					assert.ErrorIs(t, err, metastore.ErrConflict)
				}
			})
		}
		group.Wait()
		assert.EqualValues(t, 1, added.Load(), isolation)
	}
}

func TestADeletionCutShortIsFinishedByTheNextCall(t *testing.T) {
	dsn := testenv.Postgres.DSN(t)
	store, pool := testenv.Open(t, dsn), testenv.Pool(t, dsn)
	cutShort := func() {
		require.True(t, testenv.Value[bool](t, pool, `UPDATE topics SET deleting = true RETURNING deleting`))
	}
	testenv.Fill(t, store, "orders")
	cutShort()
	testenv.Fill(t, store, "orders")
	assert.Equal(t, 1, testenv.Value[int](t, pool, `SELECT max(epoch) FROM partition_leases`))
	cutShort()
	require.ErrorIs(t, store.DeleteTopic(t.Context(), "orders"), metastore.ErrNotFound)
	assert.Zero(t, testenv.Value[int](t, pool, testenv.CountTopicRows))
}
