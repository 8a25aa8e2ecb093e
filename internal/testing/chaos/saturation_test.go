package chaos

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator"
	"github.com/metastore/metastore/internal/conformance/history"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
)

// At full size this test takes the whole machine, so it is not parallel: it runs one backend at a
// time, while the parallel tests wait. The DynamoDB emulator is too slow for it.
func TestStoreIsSaturatedWithCommits(t *testing.T) {
	handlers, idle := 8000, time.Duration(0)
	if !fullSize { // few handlers, which start just before the renewal
		ttl, _ := leaseTerms()
		handlers, idle = 64, ttl/2-500*time.Millisecond
		t.Parallel()
	}
	for _, b := range []testenv.Backend{testenv.SQLite, testenv.Postgres, testenv.PgBouncer, testenv.Cockroach, consulenv.Backend} {
		t.Run(b.Name, func(t *testing.T) {
			if b.Server(t); !fullSize {
				t.Parallel()
			}
			eachSeed(t, b, "saturated", 1, func(t *testing.T, _ uint64) history.Stats {
				saturate(t, testenv.Open(t, b.DSN(t), patientLeave), handlers, idle)
				return history.Stats{}
			})
		})
	}
}

func saturate(t *testing.T, store *metastore.Store, handlers int, idle time.Duration) {
	var (
		commits, unavailable atomic.Int64
		unexpected           atomic.Pointer[error]
	)
	m := startMember(t, store, handlers, func(ctx context.Context, a *coordinator.Assignment) {
		select {
		case <-time.After(idle):
		case <-ctx.Done():
		}
		for offset := int64(1); ctx.Err() == nil; offset++ {
			switch err := a.Commit(offset, ""); {
			case err == nil:
				commits.Add(1)
			case errors.Is(err, metastore.ErrUnavailable):
				unavailable.Add(1)
			case ctx.Err() == nil:
				unexpected.CompareAndSwap(nil, &err)
				return
			}
		}
	})
	began, before := time.Now(), commits.Load()
	m.awaitRenewals()
	m.await("commits get through too", time.Minute, func() bool { return commits.Load()-before >= int64(handlers) })
	if err := unexpected.Load(); err != nil {
		require.NoError(t, *err, "a commit under a live lease")
	}
	t.Logf("%d commits in %.1f s, and %d that were ErrUnavailable", commits.Load()-before, time.Since(began).Seconds(), unavailable.Load())
}
