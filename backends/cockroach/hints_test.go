package cockroach_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/cockroach"
	"github.com/metastore/metastore/conformance"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func TestConformanceWithoutHints(t *testing.T) {
	newDSN := reusingDatabase(t).NewDSN
	refusals := cockroach.SpoilHints(t)
	conformance.Run(t, newDSN)
	assert.Positive(t, refusals.Load())
}

func TestARefusedHintIsDroppedAndNotSentAgain(t *testing.T) {
	dsn := testenv.Cockroach.DSN(t)
	refusals := cockroach.SpoilHints(t)
	store := testenv.Open(t, dsn)
	granted := testenv.LeaseAll(t, store, "wide", "g", 4)
	require.EqualValues(t, 3, refusals.Load(), "the renewal, the read and the grant")

	renewed, err := store.AcquirePartitionLeases(t.Context(), testenv.Keys("wide", "g", 4), "a", 2*time.Hour)
	require.NoError(t, err)
	require.Len(t, renewed, 4)
	assert.Equal(t, granted[0].Fence(), renewed[0].Fence())
	assert.Len(t, testenv.LeaseAll(t, store, "other", "g", 4), 4)
	assert.EqualValues(t, 3, refusals.Load())
}

func TestConcurrentWritesShareTransactionsWithoutHints(t *testing.T) {
	refusals := cockroach.SpoilHints(t)
	checkWritesShareTransactions(t)
	assert.GreaterOrEqual(t, refusals.Load(), int64(6), "three statements for leases, and three grouped ones")
}

func TestAConnectionThatIsNotSerializableIsRefused(t *testing.T) {
	dsn := testenv.With(withDatabase(t), "application_name=serializable&pool_max_conns=1")
	cockroach.TakeIsolationFrom(t, `SELECT current_setting('application_name')`)
	pool := testenv.Pool(t, dsn)
	store, err := cockroach.New(t.Context(), pool, cockroach.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	lease := testenv.LeaseAll(t, store, "wide", "g", 1)[0]

	pool.Reset() // as when a role's default changes, only new connections have the new level
	_, err = pool.Exec(t.Context(), `SET application_name = 'read committed'`)
	require.NoError(t, err)
	err = testenv.Commit(t.Context(), store, lease, 1)
	require.ErrorIs(t, err, metastore.ErrInvalid)
	assert.ErrorContains(t, err, `not "read committed"`)
	assert.Zero(t, testenv.Value[int](t, pool, `SELECT count(*) FROM consumer_offsets`))
}
