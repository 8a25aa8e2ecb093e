package pgstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/cockroach"
	"github.com/metastore/metastore/backends/postgres"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// onBothDatabases runs a test on a new store of each database, in parallel.
func onBothDatabases(t *testing.T, test func(t *testing.T, dsn string)) {
	t.Parallel()
	for _, backend := range []testenv.Backend{testenv.Postgres, testenv.Cockroach} {
		t.Run(backend.Name, func(t *testing.T) {
			t.Parallel()
			test(t, backend.DSN(t))
		})
	}
}

// slowReplies holds up the replies of the statements that have written leases. The client cannot tell
// that from any other wait after the database has read its clock, such as for a commit.
type slowReplies struct {
	delay     time.Duration
	remaining atomic.Int64 // how many more replies to hold up
}

type writesLeases struct{}

func (*slowReplies) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	return context.WithValue(ctx, writesLeases{}, strings.Contains(query.SQL, "RETURNING") && strings.Contains(query.SQL, "acquired_at"))
}

func (s *slowReplies) TraceQueryEnd(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryEndData) {
	if ctx.Value(writesLeases{}) == true && query.CommandTag.RowsAffected() > 0 && s.remaining.Add(-1) >= 0 {
		time.Sleep(s.delay)
	}
}

// openTraced opens a store with the agent "a" and the topic "t" of 16 partitions.
func openTraced(t *testing.T, dsn string, tracer pgx.QueryTracer) (store *metastore.Store) {
	createTopicAndAgent(t, testenv.Open(t, dsn), 16)
	driverDSN, schema := testenv.DriverDSN(t, dsn)
	config, err := pgxpool.ParseConfig(driverDSN)
	require.NoError(t, err)
	config.ConnConfig.Tracer = tracer
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	if schema != "" {
		store, err = postgres.New(t.Context(), pool, postgres.Config{Schema: schema})
	} else {
		store, err = cockroach.New(t.Context(), pool, cockroach.Config{})
	}
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func createTopicAndAgent(t *testing.T, store *metastore.Store, partitions int32) {
	_, err := store.CreateTopic(t.Context(), metastore.Topic{Name: "t", PartitionCount: partitions})
	require.NoError(t, err)
	require.NoError(t, store.RegisterAgent(t.Context(), metastore.AgentInfo{ID: "a"}))
}

// acquireAll uses the single call for one key, and the batch call for more.
func acquireAll(ctx context.Context, store *metastore.Store, keys []metastore.LeaseKey, ttl time.Duration) ([]metastore.PartitionLease, error) {
	if len(keys) > 1 {
		return store.AcquirePartitionLeases(ctx, keys, "a", ttl)
	}
	lease, err := store.AcquirePartitionLease(ctx, keys[0], "a", ttl)
	if err != nil {
		return nil, err
	}
	return []metastore.PartitionLease{lease}, nil
}

// Others may have seen the term while its reply was held up, so the call must leave it as it was.
func TestAReplySlowerThanTheTTLGivesAnErrorAndNoSecondTerm(t *testing.T) {
	const ttl = 600 * time.Millisecond
	onBothDatabases(t, func(t *testing.T, dsn string) {
		replies := &slowReplies{delay: ttl}
		store := openTraced(t, dsn, replies)
		for _, count := range []int{1, 3} {
			group := fmt.Sprint(count)
			replies.remaining.Store(100)
			_, err := acquireAll(t.Context(), store, testenv.Keys("t", group, count), ttl)
			require.ErrorIs(t, err, metastore.ErrUnavailable)
			assert.ErrorContains(t, err, "TTL of 600ms")
			assert.EqualValues(t, 99, replies.remaining.Load(), "the leases are written once")
			terms, err := store.ListPartitionLeases(t.Context(), metastore.LeaseFilter{ConsumerGroup: &group, IncludeEnded: true})
			require.NoError(t, err)
			require.Len(t, terms, count)
			for _, term := range terms {
				assert.EqualValues(t, 1, term.Epoch)
			}
		}
	})
}

// Of 501 keys, the locked one is in the second statement, so the others run out while it waits.
func TestNoExpiredLeaseIsReturnedAfterAWaitForALockedRow(t *testing.T) {
	const ttl = 2 * time.Second
	onBothDatabases(t, func(t *testing.T, dsn string) {
		ctx, store := t.Context(), testenv.Open(t, dsn)
		createTopicAndAgent(t, store, 501)
		alone, many := testenv.Keys("t", "alone", 1), testenv.Keys("t", "many", 501)
		_, err := acquireAll(ctx, store, append(alone, many[500]), time.Hour) // makes the rows to lock
		require.NoError(t, err)
		pool := testenv.Pool(t, dsn)
		_, err = pool.Exec(ctx, `UPDATE partition_leases SET lease_expires_at = 1`) // a short TTL would fail on a slow server
		require.NoError(t, err)
		tx, err := pool.BeginTx(ctx, testenv.Unyielding(dsn))
		require.NoError(t, err)
		t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
		for _, key := range []metastore.LeaseKey{alone[0], many[500]} {
			_, err = tx.Exec(ctx, `UPDATE partition_leases SET acquired_at = 1 WHERE topic = 't' AND consumer_group = $1 AND partition_id = $2`,
				key.ConsumerGroup, key.Partition)
			require.NoError(t, err)
		}

		const lockedFor = ttl + time.Second
		unlocked := time.Now().Add(lockedFor)
		var callers sync.WaitGroup
		for _, keys := range [][]metastore.LeaseKey{alone, many} {
			callers.Go(func() {
				leases, err := acquireAll(ctx, store, keys, ttl)
				switch {
				case err != nil:
					assert.ErrorIs(t, err, metastore.ErrUnavailable)
				case len(keys) > 1 && len(leases) == len(keys)-1: // the batch has passed over the locked key
					return
				default:
					assert.Len(t, leases, len(keys))
				}
				for _, lease := range leases {
					assert.True(t, lease.ExpiresAt.After(unlocked), "partition %d of %d has expired", lease.Partition, len(keys))
				}
			})
		}
		time.Sleep(lockedFor) // the databases' clocks cannot be moved
		assert.NoError(t, tx.Rollback(ctx))
		callers.Wait()
	})
}

func TestRenewalsOnASlowClockDoNotHoldOffATakeover(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, dsn string) {
		start := time.Now()
		slow := testenv.Open(t, dsn, metastore.WithClock(func() time.Time { return start }))
		lease := testenv.Lease(t, slow, "orders", "a", time.Minute)
		require.NoError(t, slow.RegisterAgent(t.Context(), metastore.AgentInfo{ID: "b"}))

		// The taker reads its clock between its statements, and each time the holder renews for a little longer.
		var renewals atomic.Int64
		fast := testenv.Open(t, dsn, metastore.WithClock(func() time.Time {
			ttl := time.Minute + time.Duration(renewals.Add(1))*time.Millisecond
			_, err := slow.AcquirePartitionLease(t.Context(), lease.LeaseKey, "a", ttl)
			if !errors.Is(err, metastore.ErrConflict) {
				assert.NoError(t, err)
			}
			return start.Add(time.Hour)
		}))
		taken, err := fast.AcquirePartitionLease(t.Context(), lease.LeaseKey, "b", time.Minute)
		require.NoError(t, err)
		assert.Equal(t, lease.Epoch+1, taken.Epoch)
		assert.Greater(t, renewals.Load(), int64(1))
	})
}
