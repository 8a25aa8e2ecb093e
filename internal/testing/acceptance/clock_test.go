package acceptance

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// Inside a synctest bubble the process's clock can be put anywhere, while the server's stays true.
func TestAFastClockTakesNothingOverWhereTheDatabaseHasTheClock(t *testing.T) {
	for _, backend := range []testenv.Backend{testenv.Postgres, testenv.Cockroach} {
		t.Run(backend.Name, func(t *testing.T) {
			dsn := backend.DSN(t)
			lease := testenv.Lease(t, testenv.Open(t, dsn), "orders", "a", 2*time.Minute)
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(time.Until(lease.AcquiredAt.Add(3 * time.Minute)))
				fast := testenv.Open(t, dsn)
				require.NoError(t, fast.RegisterAgent(t.Context(), metastore.AgentInfo{ID: "b"}))
				_, err := fast.AcquirePartitionLease(t.Context(), lease.LeaseKey, "b", time.Minute)
				assert.ErrorIs(t, err, metastore.ErrConflict)
				agents, err := fast.ListAgents(t.Context(), metastore.AgentFilter{})
				require.NoError(t, err)
				assert.Len(t, agents, 2)
			})
		})
	}
}
