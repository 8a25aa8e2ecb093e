//go:build unix

package dynamodb_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/fleet"
)

func TestReleaseRacesWithReplacements(t *testing.T) {
	t.Parallel()
	p, log, direct := newLog(t, 0, 10, 20, 30, 40, 50, 60, 70)
	ctx, released := t.Context(), testLog{t, fleet.Open(t, fleet.Released, p.dsn).Store}
	add := func(base, end int64) error {
		return released.store.AddSegment(ctx, segment(base, end), metastore.Unfenced)
	}
	requireStart := func(want int64) {
		t.Helper()
		start, err := log.store.StartOffset(ctx, "orders", 0)
		require.NoError(t, err)
		require.Equal(t, want, start)
	}
	// before has a rival act between a call's reads and its write.
	before := func(act func() error) {
		p.inject(firstWrite(func(c *call) reply {
			assert.NoError(t, act())
			return c.forward()
		}))
	}
	require.NoError(t, log.trim(10))

	before(func() error { return direct.merge(tens(10, 20)...) })
	require.NoError(t, released.trim(20))
	require.Equal(t, "[10-29]", released.list(0, 1), "the trim lost the race, and spares the merged segment")

	before(func() error { return released.trim(30) })
	require.ErrorIs(t, log.merge(segment(10, 29), segment(30, 39)), metastore.ErrConflict)

	finish := p.tearAfter(func(i int) bool { return i < 2 }, func() error { return log.merge(tens(30, 40)...) })
	require.ErrorIs(t, add(32, 33), metastore.ErrConflict, "the range is empty only while the replacement is half applied")
	finish()

	before(func() error { return add(80, 89) })
	require.NoError(t, log.merge(tens(50, 60, 70)...))
	require.Equal(t, "[30-49 50-79 80-89]", released.list(0, 0))
	require.NoError(t, released.trim(50))
	require.Equal(t, "[50-79 80-89]", log.list(0, 0))
	requireStart(10)

	require.NoError(t, released.store.DeleteTopic(ctx, "orders"))
	require.Equal(t, 2, p.items(), "the format and the deleted topic's header")
	require.NoError(t, errOf(released.store.CreateTopic(ctx, metastore.Topic{Name: "orders", PartitionCount: 1})))
	requireStart(0)
}
