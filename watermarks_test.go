package metastore_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
)

// These tests run on synctest's clock, and fail if a poller outlives its waiters.

// remote is a handle on another's data, whose reads take a while, are counted, and can fail.
type remote struct {
	*metastore.Store
	reads atomic.Int64
	down  atomic.Bool
}

const readTime = time.Millisecond

func reply[T any](r *remote, result T, err error) (T, error) {
	r.reads.Add(1)
	if time.Sleep(readTime); r.down.Load() {
		err = metastore.ErrUnavailable
	}
	return result, err
}

func (r *remote) GetTopic(ctx context.Context, name string) (metastore.Topic, error) {
	topic, err := r.Store.GetTopic(ctx, name)
	return reply(r, topic, err)
}

func (r *remote) GetPartition(ctx context.Context, topic string, id int32) (metastore.Partition, error) {
	partition, err := r.Store.GetPartition(ctx, topic, id)
	return reply(r, partition, err)
}

func (r *remote) ListPartitions(ctx context.Context, topic string) ([]metastore.Partition, error) {
	partitions, err := r.Store.ListPartitions(ctx, topic)
	return reply(r, partitions, err)
}

type waitTest struct {
	*testing.T
	other, store *metastore.Store
	remote       *remote
}

func withWaits(t *testing.T, test func(w waitTest)) {
	synctest.Test(t, func(t *testing.T) {
		other := newLog(t, 6)
		backend := &remote{Store: other}
		test(waitTest{t, other, metastore.New(backend), backend})
		time.Sleep(time.Second) // for the reads under way to end
	})
}

type waited struct {
	watermark int64
	err       error
}

func (w waitTest) begin(ctx context.Context, partition int32, above int64) <-chan waited {
	done := make(chan waited, 1)
	go func() {
		watermark, err := w.store.WaitForWatermark(ctx, "log", partition, above)
		done <- waited{watermark, err}
	}()
	return done
}

// blocked begins a wait, and returns once it has found nothing.
func (w waitTest) blocked(partition int32, above int64) <-chan waited {
	done := w.begin(w.Context(), partition, above)
	time.Sleep(10 * readTime)
	require.Empty(w, done)
	return done
}

func (w waitTest) within(limit time.Duration, done <-chan waited) waited {
	select {
	case result := <-done:
		return result
	case <-time.After(limit + 5*readTime):
		require.FailNow(w, "the waiter did not wake")
		return waited{}
	}
}

func (w waitTest) raise(store *metastore.Store, partition int32, watermark int64) {
	require.NoError(w, store.UpdateHighWatermark(w.Context(), "log", partition, watermark, metastore.Unfenced))
}

func TestAWaiterWakesAtOnceAfterItsOwnHandleAndWithinTheIntervalAfterAnother(t *testing.T) {
	withWaits(t, func(w waitTest) {
		assert.Equal(w, waited{}, w.within(0, w.begin(w.Context(), 0, -1)))
		low, middle, high := w.blocked(0, 0), w.blocked(0, 5), w.blocked(0, 10)
		w.raise(w.store, 0, 5)
		assert.Equal(w, waited{watermark: 5}, w.within(0, low))
		require.NoError(w, w.store.AppendSegment(w.Context(), span(5, 9), metastore.Unfenced))
		assert.Equal(w, waited{watermark: 10}, w.within(0, middle))

		w.raise(w.other, 0, 12)
		assert.Equal(w, waited{watermark: 12}, w.within(0, w.begin(w.Context(), 0, 3)), "a result is never from before the call")
		assert.Equal(w, waited{watermark: 12}, w.within(0, high))
		last := w.blocked(0, 12)
		w.raise(w.other, 0, 13)
		assert.Equal(w, waited{watermark: 13}, w.within(metastore.WatermarkPollInterval, last))
	})
}

func TestAWriteDuringAWaitersReadIsNotMissed(t *testing.T) {
	withWaits(t, func(w waitTest) {
		done := w.begin(w.Context(), 0, 0)
		time.Sleep(readTime / 2)
		w.raise(w.store, 0, 1)
		assert.Equal(w, waited{watermark: 1}, w.within(0, done))
	})
}

func TestAThousandWaitersCostNoMoreThanTen(t *testing.T) {
	cost := func(waiters int) (reads int64) {
		withWaits(t, func(w waitTest) {
			var all []<-chan waited
			for i := range waiters {
				if all = append(all, w.begin(w.Context(), int32(i%6), 0)); i < 6 {
					time.Sleep(5 * readTime)
				} else {
					time.Sleep(time.Second / time.Duration(waiters-6))
				}
			}
			time.Sleep(9 * time.Second)
			reads = w.remote.reads.Load()
			for partition := range int32(6) {
				w.raise(w.other, partition, 1)
			}
			for _, done := range all {
				require.Equal(w, waited{watermark: 1}, w.within(metastore.WatermarkPollInterval, done))
			}
		})
		return reads
	}
	assert.EqualValues(t, 6*2+40*2, cost(10), "two reads for each first waiter, and two for each poll")
	assert.Equal(t, cost(10), cost(1000))
}

func TestAWaiterHearsOfADeletedTopicEvenIfItIsMadeAnew(t *testing.T) {
	for _, own := range []bool{true, false} {
		for _, anew := range []bool{true, false} {
			withWaits(t, func(w waitTest) {
				deleter, limit := w.other, metastore.WatermarkPollInterval
				if own {
					deleter, limit = w.store, 0
				}
				first, second := w.blocked(0, 0), w.blocked(0, 0)
				require.NoError(w, deleter.DeleteTopic(w.Context(), "log"))
				if anew {
					_, err := deleter.CreateTopic(w.Context(), metastore.Topic{Name: "log", PartitionCount: 1})
					require.NoError(w, err)
					w.raise(deleter, 0, 7)
				}
				assert.ErrorIs(w, w.within(limit, first).err, metastore.ErrNotFound)
				assert.ErrorIs(w, w.within(0, second).err, metastore.ErrNotFound)
				if again := w.within(0, w.begin(w.Context(), 0, 0)); anew {
					assert.Equal(w, waited{watermark: 7}, again)
				} else {
					assert.ErrorIs(w, again.err, metastore.ErrNotFound)
				}
			})
		}
	}
}

func TestAHandleCanWaitOnTheTopicThatItMadeAnew(t *testing.T) {
	withWaits(t, func(w waitTest) {
		old := w.blocked(0, 0)
		require.NoError(w, w.other.DeleteTopic(w.Context(), "log"))
		_, err := w.store.CreateTopic(w.Context(), metastore.Topic{Name: "log", PartitionCount: 1})
		require.NoError(w, err)
		assert.Equal(w, waited{}, w.within(0, w.begin(w.Context(), 0, -1)))
		assert.ErrorIs(w, w.within(0, old).err, metastore.ErrNotFound)
	})
}

func TestOneWaitersEndLeavesTheOthersWaiting(t *testing.T) {
	withWaits(t, func(w waitTest) {
		ctx, cancel := context.WithCancel(w.Context())
		cancelled := w.begin(ctx, 0, 0)
		stays := w.blocked(0, 0)
		cancel()
		assert.ErrorIs(w, w.within(0, cancelled).err, context.Canceled)
		assert.ErrorIs(w, w.within(0, w.begin(w.Context(), 6, 0)).err, metastore.ErrNotFound)
		time.Sleep(time.Second)
		w.raise(w.other, 0, 1)
		assert.Equal(w, waited{watermark: 1}, w.within(metastore.WatermarkPollInterval, stays))
	})
}

func TestAWaitEndsWithAnOutageAndWithClose(t *testing.T) {
	withWaits(t, func(w waitTest) {
		done := w.blocked(0, 0)
		w.remote.down.Store(true)
		assert.ErrorIs(w, w.within(metastore.WatermarkPollInterval, done).err, metastore.ErrUnavailable)
		w.remote.down.Store(false)
		done = w.blocked(0, 0)
		require.NoError(w, w.store.Close())
		assert.ErrorIs(w, w.within(0, done).err, metastore.ErrClosed)
	})
}
