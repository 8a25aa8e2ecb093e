package sqlite_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/testenv"
)

const dropAdditions = `DROP TABLE metastore_additions; DROP TABLE metastore_notifications; DROP TABLE metastore_drains; DROP TABLE metastore_pins;
DROP TABLE metastore_start_offsets`

func TestARunningHandleUsesTheAdditionsOnceTheyAreThere(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "meta.db")
	testenv.Open(t, "sqlite:"+path)
	db := openRaw(t, path)
	exec(t, db, dropAdditions)
	store := testenv.Open(t, "sqlite:"+path+"?migrate=false")
	testenv.Fill(t, store, "orders")
	calls := func() []error {
		_, reading := store.GetPlacement(ctx, nil)
		_, waiting := store.AwaitNotification(ctx, "c", "", 0)
		return []error{reading, waiting, store.Notify(ctx, "c", "1"), store.SetDrain(ctx, "a", true), store.SetPin(ctx, metastore.LeaseKey{Topic: "orders"}, "a")}
	}
	assertAllFail := func() {
		for _, err := range calls() {
			assert.ErrorIs(t, err, metastore.ErrIncompatible)
			assert.ErrorContains(t, err, "metastore migrate")
		}
	}
	assertAllFail()
	testenv.Fill(t, store, "other")
	require.NoError(t, store.DeleteTopic(ctx, "other"))

	testenv.Open(t, "sqlite:"+path)
	for _, err := range calls() {
		assert.NoError(t, err)
	}
	exec(t, db, dropAdditions)
	assertAllFail()
	assert.NoError(t, store.DeleteTopic(ctx, "orders"))
}

func TestALockHeldElsewhereDoesNotStopAStoreWithoutTheAdditionsFromOpening(t *testing.T) {
	path := filepath.Join(t.TempDir(), "meta.db")
	testenv.Open(t, "sqlite:"+path)
	db := openRaw(t, path)
	exec(t, db, dropAdditions+`; BEGIN IMMEDIATE`)
	_, err := testenv.Open(t, "sqlite:"+path+"?busy_timeout=20ms").GetPlacement(t.Context(), nil)
	assert.ErrorIs(t, err, metastore.ErrIncompatible)
	exec(t, db, `ROLLBACK`)
}

func TestAPinLeftBehindNeverShowsAndDeleteTopicRemovesPins(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "meta.db")
	store, db := testenv.Open(t, "sqlite:"+path), openRaw(t, path)
	assertPins := func(count int) {
		t.Helper()
		placement, err := store.GetPlacement(ctx, nil)
		require.NoError(t, err)
		assert.Len(t, placement.Pins, count)
	}
	create := func() {
		_, err := store.CreateTopic(ctx, metastore.Topic{Name: "orders", PartitionCount: 5001}) // more than one step of a sweep
		require.NoError(t, err)
	}
	create()
	exec(t, db, `INSERT INTO metastore_pins SELECT '', topic, partition_id, topic_id, 'a' FROM partitions, topics`)
	assertPins(5001)
	exec(t, db, `UPDATE topics SET deleting = 1`)
	assertPins(0)
	exec(t, db, `DELETE FROM partitions; DELETE FROM topics`) // as code that does not know of pins would
	create()
	assertPins(0)
	require.NoError(t, store.SetPin(ctx, metastore.LeaseKey{Topic: "orders"}, "b"))
	assertPins(1)
	require.NoError(t, store.DeleteTopic(ctx, "orders"))
	assert.Equal(t, "0", value(t, db, `SELECT count(*) FROM metastore_pins`))
}
