//go:build unix

package released

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/exactlyonce"
	"github.com/metastore/metastore/internal/testing/fleet"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func TestTheReleasesGrantWaitsForCommitOffsetTx(t *testing.T) {
	t.Parallel()
	for _, backend := range exactlyonce.Backends {
		t.Run(backend.Name, func(t *testing.T) {
			ctx, dsn := t.Context(), backend.DSN(t)
			store := testenv.Open(t, dsn)
			released := fleet.Open(t, fleet.Released, dsn)
			lease := testenv.LeaseAll(t, store, "t", "g", 1)[0]
			require.NoError(t, released.ReleasePartitionLease(ctx, lease)) // the fence stays good
			service, err := exactlyonce.Connect(store, dsn)
			require.NoError(t, err)
			defer func() { assert.NoError(t, service.DB.Close()) }()

			tx, err := service.DB.BeginTx(ctx, nil)
			require.NoError(t, err)
			offset := metastore.ConsumerOffset{ConsumerGroup: "g", Topic: "t", Offset: 7}
			require.NoError(t, service.CommitOffsetTx(ctx, store, tx, offset, lease.Fence()))
			granted := make(chan error, 1)
			go func() {
				_, err := released.AcquirePartitionLease(ctx, lease.LeaseKey, "a", time.Hour)
				granted <- err
			}()
			time.Sleep(time.Second) // a slow machine can only make this pass
			require.Empty(t, granted)
			require.NoError(t, tx.Commit())
			require.NoError(t, <-granted)
			assert.ErrorIs(t, store.CommitOffset(ctx, offset, lease.Fence()), metastore.ErrFenced)
		})
	}
}
