package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/memory"
	"github.com/metastore/metastore/coordinator"
)

// The timings of a world. The drain is longer than half the TTL, so it needs a renewal.
const (
	ttl   = 16 * time.Second
	poll  = time.Second
	drain = 10 * time.Second
	tick  = poll / 2
)

// world is a store and its members inside a synctest bubble. Its clock moves only through run,
// which checks the guarantees that must always hold.
type world struct {
	t       *testing.T
	store   *metastore.Store
	nodes   []*node // not stopped or crashed
	made    int
	running sync.WaitGroup
	stops   []context.CancelFunc

	mu       sync.Mutex
	active   map[*coordinator.Assignment]*node
	starts   int
	ends     map[error]int
	lastSeen map[metastore.Fence]int64 // by key and topic ID: the last commit acknowledged
	stopTime time.Duration             // how long handlers take to return
	refused  int                       // last commits of a drain that failed
}

type node struct {
	*coordinator.Coordinator
	link    *link
	topics  []string
	stop    context.CancelFunc
	result  chan error
	evicted atomic.Bool // deregistered by force, so its handlers may overlap others'
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, store: memory.New(), active: map[*coordinator.Assignment]*node{}, ends: map[error]int{}, lastSeen: map[metastore.Fence]int64{}}
		defer func() {
			for _, stop := range w.stops {
				stop()
			}
			w.running.Wait()
			time.Sleep(10 * ttl) // for stuck handlers and late calls; the bubble fails on any leak
		}()
		test(w)
	})
}

func (w *world) topic(name string, partitions int) {
	_, err := w.store.CreateTopic(w.t.Context(), metastore.Topic{Name: name, PartitionCount: int32(partitions)})
	require.NoError(w.t, err)
}

func (w *world) config(topics ...string) coordinator.Config {
	w.made++
	return coordinator.Config{
		Agent:         metastore.AgentInfo{ID: fmt.Sprintf("n%02d", w.made*37%100)}, // not in order of joining
		ConsumerGroup: "g", Topics: topics, LeaseTTL: ttl, PollInterval: poll, DrainTimeout: drain, Logger: slog.New(slog.DiscardHandler),
	}
}

func (w *world) join(topics ...string) *node { return w.start(w.config(topics...), nil) }

// start runs a member on a link, which has none of the optional interfaces but batches.
func (w *world) start(cfg coordinator.Config, handle coordinator.Handler) *node {
	link := newLink(w.store, ttl+poll)
	n := w.startOn(metastore.New(link), cfg, handle)
	n.link = link
	return n
}

// startOn runs a member, with the world's own handler if handle is nil.
func (w *world) startOn(store *metastore.Store, cfg coordinator.Config, handle coordinator.Handler) *node {
	n := &node{topics: cfg.Topics, result: make(chan error, 1)}
	var err error
	n.Coordinator, err = coordinator.New(store, cfg)
	require.NoError(w.t, err)
	if handle == nil {
		handle = func(ctx context.Context, a *coordinator.Assignment) error { return w.handle(ctx, n, a) }
	}
	ctx, stop := context.WithCancel(context.Background())
	n.stop, w.nodes, w.stops = stop, append(w.nodes, n), append(w.stops, stop)
	w.running.Go(func() { n.result <- n.Run(ctx, handle) })
	return n
}

// handle checks that it starts where the last owner stopped, and makes a last commit as it drains.
func (w *world) handle(ctx context.Context, n *node, a *coordinator.Assignment) error {
	partition := a.Fence()
	partition.Epoch = 0
	w.mu.Lock()
	w.active[a] = n
	w.starts++
	acknowledged := w.lastSeen[partition]
	w.mu.Unlock()
	offset, _, err := a.Committed()
	if topic, _ := w.store.GetTopic(context.Background(), partition.Topic); err == nil && topic.ID == partition.TopicID {
		assert.GreaterOrEqual(w.t, offset, acknowledged, "an owner sees its predecessor's last commit")
	}

	<-ctx.Done()
	cause := context.Cause(ctx)
	w.mu.Lock()
	w.ends[cause]++
	stopTime := w.stopTime
	w.mu.Unlock()
	time.Sleep(stopTime)
	err = a.Commit(offset+1, "")

	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.active, a)
	if err == nil {
		w.lastSeen[partition] = max(w.lastSeen[partition], offset+1)
	} else if stopTime < drain && !errors.Is(cause, coordinator.ErrLeaseLost) {
		w.refused++
	}
	return nil
}

func (w *world) forget(n *node) {
	w.nodes = slices.DeleteFunc(w.nodes, func(other *node) bool { return other == n })
}

func (w *world) leave(n *node) {
	n.stop()
	w.forget(n)
}

// crash cuts a member off for good, which is all that the others can tell of a crash.
func (w *world) crash(n *node) {
	n.link.set(hanging)
	w.forget(n)
}

func (w *world) locked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// run moves the clock on, and checks safety at every tick.
func (w *world) run(d time.Duration) {
	w.t.Helper()
	for ; d > 0; d -= tick {
		time.Sleep(min(d, tick))
		synctest.Wait()
		w.checkSafety()
	}
}

// checkSafety requires that whoever believes that it holds a lease does, with the margin promised.
// Since a key has one lease, that also means that no two handlers overlap.
func (w *world) checkSafety() {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	for a, n := range w.active {
		if a.Held().Err() != nil || n.evicted.Load() {
			continue
		}
		lease, err := w.store.GetPartitionLease(w.t.Context(), a.Fence().LeaseKey)
		if lease.Fence() == a.Fence() && time.Until(lease.ExpiresAt) >= ttl/8 {
			continue
		}
		if topic, _ := w.store.GetTopic(w.t.Context(), a.Fence().Topic); topic.ID == a.Fence().TopicID {
			require.Fail(w.t, "a handler runs without a safe lease", "at %v it has %+v, and the store %+v, %v", time.Now(), a.Lease(), lease, err)
		}
	}
}

// shares counts each member's running handlers.
func (w *world) shares() []int {
	w.mu.Lock()
	defer w.mu.Unlock()
	shares := make([]int, len(w.nodes))
	for a, n := range w.active {
		if i := slices.Index(w.nodes, n); i >= 0 && a.Held().Err() == nil {
			shares[i]++
		}
	}
	return shares
}

// requireBalanced requires that every partition wanted has a handler, that no other lease is live,
// and that members who name the same topics have shares within one of each other.
func (w *world) requireBalanced(when string) {
	w.t.Helper()
	topics, err := w.store.ListTopics(w.t.Context())
	require.NoError(w.t, err)
	wanted, handled, shares := 0, 0, w.shares()
	for _, topic := range topics {
		if slices.ContainsFunc(w.nodes, func(n *node) bool { return slices.Contains(n.topics, topic.Name) }) {
			wanted += int(topic.PartitionCount)
		}
	}
	for i, n := range w.nodes {
		handled += shares[i]
		for j, other := range w.nodes {
			if slices.Equal(n.topics, other.topics) {
				require.LessOrEqual(w.t, shares[i]-shares[j], 1, "%s: shares are %v", when, shares)
			}
		}
	}
	require.Equal(w.t, wanted, handled, "%s: shares are %v", when, shares)
	leases, err := w.store.ListPartitionLeases(w.t.Context(), metastore.LeaseFilter{})
	require.NoError(w.t, err)
	require.Equal(w.t, wanted, len(leases), "%s: live leases", when)
}

// churn runs a change and counts the handlers that started and that were ended meanwhile.
func (w *world) churn(change func()) (starts int, ends map[error]int) {
	w.locked(func() { w.starts, w.ends = 0, map[error]int{} })
	change()
	w.locked(func() { starts, ends = w.starts, maps.Clone(w.ends) })
	return starts, ends
}

func (w *world) requireUndisturbed(when string, change func()) {
	w.t.Helper()
	starts, ends := w.churn(change)
	require.Zero(w.t, starts, when)
	require.Empty(w.t, ends, when)
}
