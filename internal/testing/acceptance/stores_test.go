package acceptance

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/durable"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func TestMigrateFalseCreatesNothing(t *testing.T) {
	durable.Each(t, func(t *testing.T, dsn string) {
		looking := testenv.With(dsn, "migrate=false")
		for range 2 {
			_, err := metastore.Open(t.Context(), looking)
			require.ErrorIs(t, err, metastore.ErrIncompatible)
		}
		testenv.Open(t, dsn)
		testenv.Fill(t, testenv.Open(t, looking), "orders")
	})
}

func TestTenThousandPartitions(t *testing.T) {
	const count = 10_000
	for _, backend := range []testenv.Backend{testenv.SQLite, testenv.Postgres} {
		t.Run(backend.Name, func(t *testing.T) {
			store, ctx := testenv.Open(t, backend.DSN(t)), t.Context()
			granted := testenv.LeaseAll(t, store, "wide", "", count)
			partitions, err := store.ListPartitions(ctx, "wide")
			require.NoError(t, err)
			require.Len(t, partitions, count)
			listed, err := store.ListPartitionLeases(ctx, metastore.LeaseFilter{})
			require.NoError(t, err)
			require.True(t, slices.Equal(granted, listed))

			require.NoError(t, store.DeleteTopic(ctx, "wide"))
			listed, err = store.ListPartitionLeases(ctx, metastore.LeaseFilter{IncludeEnded: true})
			require.NoError(t, err)
			assert.Empty(t, listed)
		})
	}
}
