package transfer_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/memory"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/transfer"
)

// interrupter fails every store call after so many.
type interrupter struct {
	left      atomic.Int64
	interrupt context.CancelFunc
}

func (i *interrupter) StoreCall(ctx context.Context, _, _ string) (context.Context, func(error)) {
	return ctx, func(error) {
		if i.left.Add(-1) == 0 {
			i.interrupt()
		}
	}
}

// replaceUntil starts to replace a topic at epoch 100, and is interrupted after so many calls.
func replaceUntil(t *testing.T, from *metastore.Store, calls int64) (to *metastore.Store, finished bool) {
	to = memory.New()
	_, err := to.CreateTopic(t.Context(), metastore.Topic{Name: "orders", PartitionCount: 1, BaseEpoch: 99})
	require.NoError(t, err)
	require.EqualValues(t, 100, testenv.NextEpoch(t, to, orders))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	observer := &interrupter{interrupt: cancel}
	observer.left.Store(calls)
	_, err = transfer.Copy(ctx, from, metastore.New(to, metastore.WithObserver(observer)), transfer.Options{Replace: true})
	if err != nil {
		require.ErrorIs(t, err, context.Canceled)
	}
	return to, err == nil
}

func TestEpochsKeepRisingWhereverAReplaceIsInterrupted(t *testing.T) {
	from := sample(t)
	for calls, finished := int64(1), false; !finished; calls++ {
		var to *metastore.Store
		to, finished = replaceUntil(t, from, calls)
		require.NoError(t, copyWith(t, from, to, transfer.Options{Replace: true}), "after %d calls", calls)
		require.Equal(t, testenv.Read(t, from), testenv.Read(t, to))
		require.EqualValues(t, 101, testenv.NextEpoch(t, to, orders), "after %d calls", calls)
		agents, err := to.ListAgents(t.Context(), metastore.AgentFilter{IncludeStale: true})
		require.NoError(t, err)
		require.Empty(t, agents, "the epoch note is removed")
	}
}

func TestATopicMadeAgainWithLowEpochsIsNoUnfinishedCopy(t *testing.T) {
	from := sample(t)
	var to *metastore.Store
	for calls, deleted := int64(1), false; !deleted; calls++ {
		var finished bool
		to, finished = replaceUntil(t, from, calls)
		require.False(t, finished)
		deleted = len(testenv.Read(t, to).Topics) == 0
	}
	topic, err := from.GetTopic(t.Context(), "orders")
	require.NoError(t, err)
	topic.BaseEpoch = 3 // as an import by a release that knows no notes makes it
	_, err = to.CreateTopic(t.Context(), topic)
	require.NoError(t, err)

	assert.ErrorIs(t, copyWith(t, from, to, transfer.Options{}), transfer.ErrTopicDiffers)
	require.NoError(t, copyWith(t, from, to, transfer.Options{Replace: true}))
	assert.EqualValues(t, 101, testenv.NextEpoch(t, to, orders))
}
