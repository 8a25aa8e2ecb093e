package dynamodb_test

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func status(code int) reply { return reply{status: code, body: []byte("{}")} }

// during applies a fault to the requests that it selects, for a time from the first of them.
func during(d time.Duration, selects func(*call) bool, fault reply) func(*call) reply {
	end := sync.OnceValue(func() time.Time { return time.Now().Add(d) })
	return func(c *call) reply {
		if selects(c) && time.Until(end()) > 0 {
			return fault
		}
		return c.forward()
	}
}

func TestEveryCallOutlastsABriefOutage(t *testing.T) {
	t.Parallel()
	for name, selects := range map[string]func(*call) bool{"all": func(*call) bool { return true }, "writes": (*call).isWrite} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProxy(t)
			faults := []reply{status(http.StatusServiceUnavailable), status(http.StatusInternalServerError), {status: http.StatusTooManyRequests}, {}}
			for i, s := range story(t.Context(), testenv.Open(t, p.dsn)) {
				p.inject(during(100*time.Millisecond, selects, faults[i%len(faults)]))
				require.NoError(t, s.do(), s.name)
			}
			require.Equal(t, leftAfterStory, p.items())
		})
	}
}

func TestTransactionInDoubtKeepsItsTokenForFiveSeconds(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	store := testenv.Open(t, p.dsn)
	var (
		tries atomic.Int32
		token atomic.Pointer[string]
	)
	inProgress := during(5*time.Second, (*call).isWrite, refusal("TransactionInProgressException", ""))
	p.inject(on("TransactWriteItems", func(c *call) reply {
		token.CompareAndSwap(nil, &c.ClientRequestToken)
		assert.Equal(t, *token.Load(), c.ClientRequestToken)
		switch tries.Add(1) {
		case 1:
			c.forward()
			inProgress(c) // The five seconds count from this reply, as the store's own wait does.
			return status(http.StatusInternalServerError)
		case 2:
			return cancellation("TransactionConflict")
		}
		return inProgress(c)
	}))
	require.NoError(t, errOf(store.CreateTopic(t.Context(), metastore.Topic{Name: "orders", PartitionCount: 1})))
}

func TestRepeatedWriteDoesNotUndoARivals(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	ctx, store, rival := t.Context(), testenv.Open(t, p.dsn), testenv.Open(t, p.direct)
	lease := testenv.LeaseAll(t, store, "orders", "g", 1)[0]
	// interpose lets a write apply, has the rival act, and then loses the write's reply.
	interpose := func(act func() error) {
		p.inject(firstWrite(func(c *call) reply {
			assert.Equal(t, http.StatusOK, c.forward().status)
			assert.NoError(t, act())
			return reply{}
		}))
	}
	requireOffset := func(want int64) {
		t.Helper()
		got, err := rival.GetCommittedOffset(ctx, "g", "orders", 0)
		require.NoError(t, err)
		require.Equal(t, want, got.Offset)
	}
	for _, fence := range []metastore.Fence{lease.Fence(), metastore.Unfenced} {
		interpose(func() error { return testenv.Commit(ctx, rival, lease, 20) })
		require.NoError(t, store.CommitOffset(ctx, metastore.ConsumerOffset{Topic: "orders", ConsumerGroup: "g", Offset: 10}, fence))
		requireOffset(20)
	}
	interpose(func() error { return testenv.Commit(ctx, rival, lease, 30) })
	require.NoError(t, store.DeleteConsumerGroup(ctx, "g"))
	requireOffset(30)

	interpose(func() error { return rival.RegisterAgent(ctx, metastore.AgentInfo{ID: "a", AvailabilityZone: "later"}) })
	require.ErrorIs(t, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "a", AvailabilityZone: "earlier"}), metastore.ErrUnavailable)
	agent, err := rival.GetAgent(ctx, "a")
	require.NoError(t, err)
	require.Equal(t, "later", agent.AvailabilityZone)

	interpose(func() error { return rival.DeregisterAgent(ctx, "b") })
	require.NoError(t, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "b"}))
	require.ErrorIs(t, errOf(rival.GetAgent(ctx, "b")), metastore.ErrNotFound)

	regrant := func() error {
		assert.NoError(t, rival.ReleasePartitionLease(ctx, lease))
		return errOf(rival.AcquirePartitionLease(ctx, lease.LeaseKey, "a", time.Minute))
	}
	cold := testenv.Open(t, p.dsn)
	interpose(regrant)
	require.ErrorIs(t, errOf(cold.AcquirePartitionLease(ctx, lease.LeaseKey, "a", 2*time.Hour)), metastore.ErrUnavailable)
	lease, err = rival.GetPartitionLease(ctx, lease.LeaseKey)
	require.NoError(t, err)
	require.Equal(t, time.Minute, lease.ExpiresAt.Sub(lease.AcquiredAt), "the later term is not extended")

	interpose(regrant)
	require.ErrorIs(t, testenv.Commit(ctx, store, lease, 40), metastore.ErrUnavailable, "the commit applied, so it is not ErrFenced")
}

func TestLeaseUsedUpByItsRequestsIsAnError(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	var seconds atomic.Int64
	ctx, store := t.Context(), testenv.Open(t, p.dsn, metastore.WithClock(func() time.Time { return time.Unix(seconds.Load(), 0) }))
	held := testenv.Lease(t, store, "orders", "a", time.Hour)
	p.inject(on("TransactWriteItems", func(c *call) reply {
		seconds.Add(3)
		return c.forward()
	}))
	keys := testenv.Keys("orders", "", 2)
	require.ErrorIs(t, errOf(store.AcquirePartitionLease(ctx, keys[1], "a", 2*time.Second)), metastore.ErrUnavailable)
	leases, err := store.AcquirePartitionLeases(ctx, keys, "a", 2*time.Second)
	require.ErrorIs(t, err, metastore.ErrUnavailable)
	require.Equal(t, []metastore.PartitionLease{held}, leases)
}

func TestClockThatPanicsOnceWedgesNothing(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	var armed atomic.Bool
	store := testenv.Open(t, p.dsn, metastore.WithClock(func() time.Time {
		if armed.Swap(false) {
			panic("clock")
		}
		return time.Now()
	}))
	panics := 0
	for _, s := range story(t.Context(), store) {
		armed.Store(true)
		func() {
			defer func() {
				if recover() != nil {
					panics++
					require.NoError(t, s.do(), s.name)
				}
			}()
			require.NoError(t, s.do(), s.name)
		}()
	}
	require.Greater(t, panics, 10)
}

func TestCommitUnderAnEpochGrantedDuringItIsNotLost(t *testing.T) {
	p := newProxy(t)
	ctx, store, rival := t.Context(), testenv.Open(t, p.dsn), testenv.Open(t, p.dsn)
	testenv.Fill(t, store, "orders")
	k := metastore.LeaseKey{Topic: "orders", ConsumerGroup: "late"}
	at := func(offset int64) metastore.ConsumerOffset {
		return metastore.ConsumerOffset{Topic: k.Topic, ConsumerGroup: k.ConsumerGroup, Offset: offset}
	}
	old, err := rival.AcquirePartitionLease(ctx, k, "filler", time.Hour)
	require.NoError(t, err)
	next := old.Fence()
	next.Epoch++

	// The old epoch commits and the next is granted between the call's read and its write.
	var spent atomic.Bool
	p.inject(func(c *call) reply {
		got := c.forward()
		if !spent.Swap(true) {
			assert.NoError(t, rival.CommitOffset(ctx, at(1), old.Fence()))
			assert.NoError(t, rival.ReleasePartitionLease(ctx, old))
			assert.NoError(t, errOf(rival.AcquirePartitionLease(ctx, k, "filler", time.Hour)))
		}
		return got
	})
	want := int64(2)
	if err := store.CommitOffset(ctx, at(want), next); err != nil {
		require.ErrorIs(t, err, metastore.ErrFenced)
		want = 1
	}
	offsets, err := store.ListConsumerOffsets(ctx, metastore.OffsetFilter{Topic: k.Topic, ConsumerGroup: k.ConsumerGroup})
	require.NoError(t, err)
	require.Len(t, offsets, 1)
	require.Equal(t, want, offsets[0].Offset)
}
