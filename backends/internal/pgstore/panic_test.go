package pgstore_test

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

// The pool has one connection, so a call that leaked it would stop every later one.
func TestAClockThatPanicsFailsOnlyItsOwnCall(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, dsn string) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var untilPanic atomic.Int64
		store := testenv.Open(t, testenv.With(dsn, "pool_max_conns=1"), metastore.WithClock(func() time.Time {
			if untilPanic.Add(-1) == 0 {
				panic("clock")
			}
			return time.Now()
		}))
		leases, leader := testenv.LeaseAll(t, store, "wide", "g", 16), testenv.Lease(t, store, "led", "a", time.Hour)
		for name, call := range map[string]func() error{
			"commit":    func() error { return testenv.Commit(ctx, store, leases[0], 1) },
			"watermark": func() error { return store.UpdateHighWatermark(ctx, "led", 0, 1, leader.Fence()) },
			"release":   func() error { return store.ReleasePartitionLease(ctx, leases[0]) },
			"segment":   func() error { return store.AddSegment(ctx, metastore.SegmentInfo{Topic: "led"}, leader.Fence()) },
			"heartbeat": func() error { return store.RegisterAgent(ctx, metastore.AgentInfo{ID: "a"}) },
			"renewal": func() error {
				_, err := store.AcquirePartitionLease(ctx, leader.LeaseKey, "a", time.Hour)
				return err
			},
			"read": func() error {
				_, err := store.GetPartitionLease(ctx, leader.LeaseKey)
				return err
			},
		} {
			untilPanic.Store(1)
			require.PanicsWithValue(t, "clock", func() { _ = call() }, name)
			require.NoError(t, call(), name)
		}

		untilPanic.Store(2) // after the first writer, which runs alone
		var callers sync.WaitGroup
		var panics atomic.Int64
		for _, lease := range leases {
			callers.Go(func() {
				defer func() {
					if recover() != nil {
						panics.Add(1)
					}
				}()
				assert.NoError(t, testenv.Commit(ctx, store, lease, 2))
			})
		}
		callers.Wait()
		assert.EqualValues(t, 1, panics.Load())
	})
}
