package dynamodb_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// tear makes a call of which only one item of the transaction applies, as tearAfter does.
func (p *proxy) tear(first int, write func() error) (finish func()) {
	return p.tearAfter(func(i int) bool { return i == first }, write)
}

// tearAfter makes a call of which only the early items of the transaction apply. The others apply when
// finish is called, or once another transaction has been refused for naming one of them, or just
// before the tenth later request, which only a reader that is waiting makes. Such a reader gives up
// after 5 s, so on a slow emulator they also apply before any read that is answered after 2 s.
func (p *proxy) tearAfter(early func(i int) bool, write func() error) (finish func()) {
	var later atomic.Int32
	var locked sync.Map
	p.inject(func(c *call) reply {
		if c.op != "TransactWriteItems" {
			return c.forward()
		}
		var in struct{ TransactItems []json.RawMessage }
		assert.NoError(p.t, json.Unmarshal(c.body, &in))
		actions := map[bool][]json.RawMessage{}
		for i, k := range c.keys() {
			if actions[early(i)] = append(actions[early(i)], in.TransactItems[i]); !early(i) {
				locked.Store(string(encode(k)), true)
			}
		}
		apply := func(actions []json.RawMessage) {
			assert.Equal(p.t, http.StatusOK, c.send(c.op, encode(map[string][]json.RawMessage{"TransactItems": actions})).status)
		}
		apply(actions[true])
		p.mu.Lock()
		defer p.mu.Unlock()
		finish = sync.OnceFunc(func() { apply(actions[false]); locked.Clear() })
		return refusal("AccessDeniedException", "the caller is not to go on")
	})
	require.Error(p.t, write())
	began := sync.OnceValue(time.Now)
	p.inject(func(c *call) reply {
		deadline := began().Add(2 * time.Second)
		isLocked := func(k attributes) bool { _, ok := locked.Load(string(encode(k))); return ok }
		if c.TransactItems != nil && slices.ContainsFunc(c.keys(), isLocked) {
			finish()
			return cancellation("TransactionConflict")
		}
		if later.Add(1) == 10 {
			finish()
		}
		got := c.forward()
		if !c.isWrite() && later.Load() < 10 && time.Now().After(deadline) {
			finish()
			return c.forward()
		}
		return got
	})
	return finish
}

// probe reports whether a call shows the effect of a transaction.
type probe func(*metastore.Store) bool

// Once any call has shown a transaction's effect, every call on every handle must show it.
func TestHalfAppliedTransactionGivesOneAnswer(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	found := func(err error) bool {
		assert.True(t, err == nil || errors.Is(err, metastore.ErrNotFound), err)
		return err == nil
	}
	listed := func(n int, err error) bool { return assert.NoError(t, err) && n > 0 }
	topic := func(name string, partition int32) []probe {
		return []probe{
			func(s *metastore.Store) bool { return found(errOf(s.GetPartition(ctx, name, partition))) },
			func(s *metastore.Store) bool {
				got, err := s.GetTopic(ctx, name)
				return found(err) && got.PartitionCount > partition
			},
			func(s *metastore.Store) bool {
				topics, err := s.ListTopics(ctx)
				return listed(len(topics), err) && topics[0].Name == name && topics[0].PartitionCount > partition
			},
		}
	}
	newTopic := metastore.Topic{Name: "new", PartitionCount: 1}
	for name, c := range map[string]struct {
		write  func(*metastore.Store) error
		probes []probe
	}{
		"CreateTopic": {func(s *metastore.Store) error { return errOf(s.CreateTopic(ctx, newTopic)) }, topic("new", 0)},
		"UpdateTopic": {func(s *metastore.Store) error {
			return errOf(s.UpdateTopic(ctx, "orders", metastore.TopicUpdate{PartitionCount: new(int32(3))}))
		}, topic("orders", 2)},
		"RegisterAgent": {func(s *metastore.Store) error {
			return s.RegisterAgent(ctx, metastore.AgentInfo{ID: "b", AgentGroup: "new"})
		}, []probe{
			func(s *metastore.Store) bool { return found(errOf(s.GetAgent(ctx, "b"))) },
			func(s *metastore.Store) bool {
				agents, err := s.ListAgents(ctx, metastore.AgentFilter{AgentGroup: "new"})
				return listed(len(agents), err)
			},
			func(s *metastore.Store) bool {
				return found(errOf(s.AcquirePartitionLease(ctx, metastore.LeaseKey{Topic: "orders", Partition: 1}, "b", time.Hour)))
			},
		}},
	} {
		for first := range 2 {
			for i, lead := range c.probes {
				t.Run(fmt.Sprintf("%s/item %d/probe %d", name, first, i), func(t *testing.T) {
					p := newProxy(t)
					store, other := testenv.Open(t, p.dsn), testenv.Open(t, p.direct)
					testenv.Lease(t, store, "orders", "a", time.Hour)
					require.NoError(t, errOf(other.GetTopic(ctx, "orders")))
					finish := p.tear(first, func() error { return c.write(store) })
					if !lead(store) {
						finish()
					}
					// If the lead showed the effect without waiting, the transaction is still torn.
					for j, follow := range c.probes {
						assert.True(t, follow(other), "probe %d", j)
					}
				})
			}
		}
	}
}

func TestExistingTopicCanBeRead(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	ctx, store := t.Context(), testenv.Open(t, p.dsn)
	create := func() error { return errOf(store.CreateTopic(ctx, metastore.Topic{Name: "orders", PartitionCount: 1})) }
	p.tear(0, create)
	require.ErrorIs(t, create(), metastore.ErrAlreadyExists)
	require.NoError(t, errOf(testenv.Open(t, p.direct).GetTopic(ctx, "orders")))
}

func TestSecondDeletionWaitsForTheWholeOfTheFirst(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	ctx, store, other := t.Context(), testenv.Open(t, p.dsn), testenv.Open(t, p.direct)
	lease := testenv.Lease(t, other, "orders", "a", time.Hour)
	p.tear(0, func() error { return store.DeregisterAgent(ctx, "a") })
	require.NoError(t, store.DeregisterAgent(ctx, "a"))
	require.ErrorIs(t, errOf(other.GetPartitionLease(ctx, lease.LeaseKey)), metastore.ErrNotFound)

	p.tear(0, func() error { return store.DeleteTopic(ctx, "orders") })
	require.ErrorIs(t, store.DeleteTopic(ctx, "orders"), metastore.ErrNotFound)
	require.ErrorIs(t, errOf(other.GetTopic(ctx, "orders")), metastore.ErrNotFound)
}

func TestNewLeaderSeesTheWholeOfTheOldOnesLastWrite(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	ctx, store := t.Context(), testenv.Open(t, p.dsn)
	lease := testenv.Lease(t, store, "orders", "a", time.Hour)
	add := func(base int64) error {
		return store.AddSegment(ctx, metastore.SegmentInfo{Topic: "orders", BaseOffset: base, EndOffset: base + 9}, lease.Fence())
	}
	takeOver := func() (bases []int64) {
		require.NoError(t, store.ReleasePartitionLease(ctx, lease))
		var err error
		lease, err = store.AcquirePartitionLease(ctx, lease.LeaseKey, "a", time.Hour)
		require.NoError(t, err)
		segments, err := store.ListSegments(ctx, "orders", 0, 0, 0)
		require.NoError(t, err)
		for _, s := range segments {
			bases = append(bases, s.BaseOffset)
		}
		return bases
	}
	require.NoError(t, add(0))
	p.tear(0, func() error { return add(10) })
	require.Equal(t, []int64{0, 10}, takeOver())

	finish := p.tear(0, func() error { return errOf(store.DeleteSegmentsBefore(ctx, "orders", 0, 10, lease.Fence())) })
	require.Equal(t, []int64{10}, takeOver())
	finish()
	require.NoError(t, add(0))
	require.Equal(t, []int64{0, 10}, takeOver(), "a trimmed range can be filled again")

	p.tear(0, func() error { return add(20) })
	deleted, err := store.DeleteSegmentsBefore(ctx, "orders", 0, 30, lease.Fence())
	require.NoError(t, err)
	require.Equal(t, 3, deleted)
}

// A restored backup can hold half of a transaction for good.
func TestTopicThatStaysTornCanBeDeleted(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	ctx, store := t.Context(), testenv.Open(t, p.dsn)
	p.tear(0, func() error { return errOf(store.CreateTopic(ctx, metastore.Topic{Name: "orders", PartitionCount: 1})) })
	p.inject(nil)
	require.NoError(t, store.DeleteTopic(ctx, "orders"))
}
