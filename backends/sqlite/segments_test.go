package sqlite_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func TestTheLogWorksWithoutStartOffsetsAndRecordsThemOnceItCan(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "meta.db")
	testenv.Open(t, "sqlite:"+path)
	db := openRaw(t, path)
	exec(t, db, dropAdditions)
	store := testenv.Open(t, "sqlite:"+path+"?migrate=false")
	segment := func(base, end int64) metastore.SegmentInfo {
		return metastore.SegmentInfo{ID: "s", Topic: "orders", BaseOffset: base, EndOffset: end, Bucket: "b", Key: "k"}
	}
	fill := func() {
		_, err := store.CreateTopic(ctx, metastore.Topic{Name: "orders", PartitionCount: 1})
		require.NoError(t, err)
		for base := int64(0); base < 40; base += 10 {
			require.NoError(t, store.AppendSegment(ctx, segment(base, base+9), metastore.Unfenced))
		}
	}
	trimOne := func(offset int64) {
		t.Helper()
		deleted, err := store.DeleteSegmentsBefore(ctx, "orders", 0, offset, metastore.Unfenced)
		require.NoError(t, err)
		assert.Equal(t, 1, deleted)
	}
	assertStart := func(want int64) {
		t.Helper()
		start, err := store.StartOffset(ctx, "orders", 0)
		require.NoError(t, err)
		assert.Equal(t, want, start)
	}
	fill()
	require.NoError(t, store.ReplaceSegments(ctx, []metastore.SegmentInfo{segment(0, 9), segment(10, 19)}, segment(0, 19), metastore.Unfenced))
	trimOne(20)
	_, err := store.StartOffset(ctx, "orders", 0)
	assert.ErrorIs(t, err, metastore.ErrIncompatible)
	assert.ErrorContains(t, err, "metastore migrate")

	testenv.Open(t, "sqlite:"+path)
	assertStart(0)
	trimOne(35)
	assertStart(30)

	exec(t, db, `DELETE FROM segments; DELETE FROM partitions; DELETE FROM topics`) // as code that does not know of start offsets would
	fill()
	assertStart(0)
	trimOne(10)
	assertStart(10)
	require.NoError(t, store.DeleteTopic(ctx, "orders"))
	assert.Equal(t, "0", value(t, db, `SELECT count(*) FROM metastore_start_offsets`))
}

func TestASegmentThatAForeignConstraintRefusesIsAnError(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "meta.db")
	store := testenv.Open(t, "sqlite:"+path)
	exec(t, openRaw(t, path), `CREATE UNIQUE INDEX by_id ON segments (segment_id)`)
	_, err := store.CreateTopic(ctx, metastore.Topic{Name: "orders", PartitionCount: 1})
	require.NoError(t, err)
	require.NoError(t, store.AppendSegment(ctx, metastore.SegmentInfo{ID: "s", Topic: "orders", EndOffset: 9}, metastore.Unfenced))
	err = store.AppendSegment(ctx, metastore.SegmentInfo{ID: "s", Topic: "orders", BaseOffset: 10, EndOffset: 19}, metastore.Unfenced)
	require.ErrorIs(t, err, metastore.ErrIncompatible)
	partition, err := store.GetPartition(ctx, "orders", 0)
	require.NoError(t, err)
	assert.EqualValues(t, 10, partition.HighWatermark)
}
