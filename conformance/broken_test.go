package conformance

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"time"

	ms "github.com/metastore/metastore"
)

// calls is a backend as a table of functions, so that a bug replaces only those it needs. They take
// no context, which denies the suite that way of widening a race.
type calls struct {
	createTopic    func(t ms.Topic) (ms.Topic, error)
	getTopic       func(name string) (ms.Topic, error)
	listTopics     func() ([]ms.Topic, error)
	deleteTopic    func(name string) error
	updateTopic    func(name string, u ms.TopicUpdate) (ms.Topic, error)
	getPartition   func(topic string, id int32) (ms.Partition, error)
	listPartitions func(topic string) ([]ms.Partition, error)
	raise          func(topic string, id int32, to int64, f ms.Fence) error
	addSegment     func(s ms.SegmentInfo, f ms.Fence) error
	listSegments   func(topic string, id int32, from int64, limit int) ([]ms.SegmentInfo, error)
	trim           func(topic string, id int32, before int64, f ms.Fence) (int, error)
	appendSegment  func(s ms.SegmentInfo, f ms.Fence) error
	replace        func(old []ms.SegmentInfo, merged ms.SegmentInfo, f ms.Fence) error
	startOffset    func(topic string, id int32) (int64, error)
	commit         func(o ms.ConsumerOffset, f ms.Fence) error
	listOffsets    func(f ms.OffsetFilter) ([]ms.ConsumerOffset, error)
	deleteGroup    func(group string) error
	register       func(a ms.AgentInfo) error
	getAgent       func(id string) (ms.AgentInfo, error)
	listAgents     func(f ms.AgentFilter) ([]ms.AgentInfo, error)
	deregister     func(id string) error
	acquire        func(k ms.LeaseKey, agent string, d time.Duration) (ms.PartitionLease, error)
	batch          func(keys []ms.LeaseKey, agent string, d time.Duration) ([]ms.PartitionLease, error)
	getLease       func(k ms.LeaseKey) (ms.PartitionLease, error)
	release        func(l ms.PartitionLease) error
	listLeases     func(f ms.LeaseFilter) ([]ms.PartitionLease, error)
	close          func() error
}

func callsOf(store *ms.Store) calls {
	ctx := context.Background()
	return calls{
		createTopic:    func(t ms.Topic) (ms.Topic, error) { return store.CreateTopic(ctx, t) },
		getTopic:       func(name string) (ms.Topic, error) { return store.GetTopic(ctx, name) },
		listTopics:     func() ([]ms.Topic, error) { return store.ListTopics(ctx) },
		deleteTopic:    func(name string) error { return store.DeleteTopic(ctx, name) },
		updateTopic:    func(name string, u ms.TopicUpdate) (ms.Topic, error) { return store.UpdateTopic(ctx, name, u) },
		getPartition:   func(topic string, id int32) (ms.Partition, error) { return store.GetPartition(ctx, topic, id) },
		listPartitions: func(topic string) ([]ms.Partition, error) { return store.ListPartitions(ctx, topic) },
		raise: func(topic string, id int32, to int64, f ms.Fence) error {
			return store.UpdateHighWatermark(ctx, topic, id, to, f)
		},
		addSegment: func(s ms.SegmentInfo, f ms.Fence) error { return store.AddSegment(ctx, s, f) },
		listSegments: func(topic string, id int32, from int64, limit int) ([]ms.SegmentInfo, error) {
			return store.ListSegments(ctx, topic, id, from, limit)
		},
		trim: func(topic string, id int32, before int64, f ms.Fence) (int, error) {
			return store.DeleteSegmentsBefore(ctx, topic, id, before, f)
		},
		appendSegment: func(s ms.SegmentInfo, f ms.Fence) error { return store.AppendSegment(ctx, s, f) },
		replace: func(old []ms.SegmentInfo, merged ms.SegmentInfo, f ms.Fence) error {
			return store.ReplaceSegments(ctx, old, merged, f)
		},
		startOffset: func(topic string, id int32) (int64, error) { return store.StartOffset(ctx, topic, id) },
		commit:      func(o ms.ConsumerOffset, f ms.Fence) error { return store.CommitOffset(ctx, o, f) },
		listOffsets: func(f ms.OffsetFilter) ([]ms.ConsumerOffset, error) { return store.ListConsumerOffsets(ctx, f) },
		deleteGroup: func(group string) error { return store.DeleteConsumerGroup(ctx, group) },
		register:    func(a ms.AgentInfo) error { return store.RegisterAgent(ctx, a) },
		getAgent:    func(id string) (ms.AgentInfo, error) { return store.GetAgent(ctx, id) },
		listAgents:  func(f ms.AgentFilter) ([]ms.AgentInfo, error) { return store.ListAgents(ctx, f) },
		deregister:  func(id string) error { return store.DeregisterAgent(ctx, id) },
		acquire: func(k ms.LeaseKey, agent string, d time.Duration) (ms.PartitionLease, error) {
			return store.AcquirePartitionLease(ctx, k, agent, d)
		},
		batch: func(keys []ms.LeaseKey, agent string, d time.Duration) ([]ms.PartitionLease, error) {
			return store.AcquirePartitionLeases(ctx, keys, agent, d)
		},
		getLease:   func(k ms.LeaseKey) (ms.PartitionLease, error) { return store.GetPartitionLease(ctx, k) },
		release:    func(l ms.PartitionLease) error { return store.ReleasePartitionLease(ctx, l) },
		listLeases: func(f ms.LeaseFilter) ([]ms.PartitionLease, error) { return store.ListPartitionLeases(ctx, f) },
		close:      store.Close,
	}
}

// broken is one handle on a memory store, with a bug between the two.
type broken struct {
	calls
	// sound is the memory backend, and at opens it again on another clock.
	sound     calls
	at        func(now func() time.Time) calls
	now       func() time.Time
	realClock bool
	// notes is shared by the store's handles.
	notes *notes
	// load, if a bug sets it, makes the handle a SegmentLoader.
	load func(run []ms.SegmentInfo, f ms.Fence) (int, error)
	// wire is the way to the store's server, if it has one.
	wire *wire
}

// notes is what a bug remembers beside the store.
type notes struct {
	sync.Mutex
	numbers map[ms.LeaseKey]int64
}

// update replaces the number under a key, and returns the old one.
func (n *notes) update(key ms.LeaseKey, change func(int64) int64) int64 {
	n.Lock()
	defer n.Unlock()
	old := n.numbers[key]
	n.numbers[key] = change(old)
	return old
}

func (n *notes) get(key ms.LeaseKey) int64 { return n.update(key, func(v int64) int64 { return v }) }

func (n *notes) set(key ms.LeaseKey, to int64) { n.update(key, func(int64) int64 { return to }) }

type bug func(*broken)

var brokenStores memo[string, func(context.Context, ms.Options, *wire) (ms.MetadataStore, error)]

func init() {
	ms.Register("broken", func(ctx context.Context, dsn string, opts ms.Options) (ms.MetadataStore, error) {
		name := strings.TrimPrefix(dsn, "broken://")
		var w *wire
		if server, rest, remote := strings.Cut(name, "/"); remote {
			name, w = rest, &wire{server: server}
		}
		open, _ := brokenStores.load(name)
		return open(ctx, opts, w)
	})
}

// brokenDSN names a new store with a bug. A plain one has none of the optional interfaces.
func brokenDSN(infect bug, plain bool) string { return brokenDSNWith(infect, plain, false) }

// brokenDSNWith is brokenDSN for a store that, if clocked, reads its clock before each of its steps.
func brokenDSNWith(infect bug, plain, clocked bool) string {
	name, shared := rand.Text(), &notes{numbers: map[ms.LeaseKey]int64{}}
	brokenStores.store(name, func(ctx context.Context, opts ms.Options, w *wire) (ms.MetadataStore, error) {
		b := &broken{now: opts.Now, realClock: opts.Now == nil, notes: shared, wire: w}
		if b.realClock {
			b.now = time.Now
		}
		var steps ms.Observer
		if w != nil {
			steps = w
		} else if clocked {
			steps = clockReader(b.now)
		}
		b.at = func(now func() time.Time) calls {
			s, err := ms.Open(context.WithoutCancel(ctx), "memory://"+name, ms.WithClock(now), ms.WithObserver(steps))
			if err != nil {
				panic(err)
			}
			return callsOf(s)
		}
		b.sound = b.at(b.now)
		b.calls = b.sound
		infect(b)
		if plain {
			return struct{ ms.MetadataStore }{b}, nil
		}
		if b.load != nil {
			return loader{b}, nil
		}
		return b, nil
	})
	return "broken://" + name
}

// memo is a map that goroutines share.
type memo[K comparable, V any] struct{ m sync.Map }

func (c *memo[K, V]) store(key K, value V) { c.m.Store(key, value) }

func (c *memo[K, V]) load(key K) (V, bool) {
	stored, _ := c.m.Load(key)
	value, ok := stored.(V)
	return value, ok
}

// through reads a key once, and ever after answers from memory.
func (c *memo[K, V]) through(key K, read func() (V, error)) (V, error) {
	if value, ok := c.load(key); ok {
		return value, nil
	}
	value, err := read()
	if err == nil {
		c.store(key, value)
	}
	return value, err
}

func (b *broken) Close() error {
	if b.wire != nil {
		b.wire.hangUp()
	}
	return b.close()
}

func (b *broken) CreateTopic(_ context.Context, t ms.Topic) (ms.Topic, error) {
	return b.createTopic(t)
}

func (b *broken) GetTopic(_ context.Context, name string) (ms.Topic, error) {
	return b.getTopic(name)
}

func (b *broken) ListTopics(_ context.Context) ([]ms.Topic, error) {
	return b.listTopics()
}

func (b *broken) DeleteTopic(_ context.Context, name string) error {
	return b.deleteTopic(name)
}

func (b *broken) UpdateTopic(_ context.Context, name string, u ms.TopicUpdate) (ms.Topic, error) {
	return b.updateTopic(name, u)
}

func (b *broken) GetPartition(_ context.Context, topic string, id int32) (ms.Partition, error) {
	return b.getPartition(topic, id)
}

func (b *broken) ListPartitions(_ context.Context, topic string) ([]ms.Partition, error) {
	return b.listPartitions(topic)
}

func (b *broken) UpdateHighWatermark(_ context.Context, topic string, id int32, to int64, f ms.Fence) error {
	return b.raise(topic, id, to, f)
}

func (b *broken) AddSegment(_ context.Context, s ms.SegmentInfo, f ms.Fence) error {
	return b.addSegment(s, f)
}

func (b *broken) ListSegments(_ context.Context, topic string, id int32, from int64, limit int) ([]ms.SegmentInfo, error) {
	return b.listSegments(topic, id, from, limit)
}

func (b *broken) DeleteSegmentsBefore(_ context.Context, topic string, id int32, before int64, f ms.Fence) (int, error) {
	return b.trim(topic, id, before, f)
}

func (b *broken) AppendSegment(_ context.Context, s ms.SegmentInfo, f ms.Fence) error {
	return b.appendSegment(s, f)
}

func (b *broken) ReplaceSegments(_ context.Context, old []ms.SegmentInfo, merged ms.SegmentInfo, f ms.Fence) error {
	return b.replace(old, merged, f)
}

func (b *broken) StartOffset(_ context.Context, topic string, id int32) (int64, error) {
	return b.startOffset(topic, id)
}

func (b *broken) CommitOffset(_ context.Context, o ms.ConsumerOffset, f ms.Fence) error {
	return b.commit(o, f)
}

func (b *broken) ListConsumerOffsets(_ context.Context, f ms.OffsetFilter) ([]ms.ConsumerOffset, error) {
	return b.listOffsets(f)
}

func (b *broken) DeleteConsumerGroup(_ context.Context, group string) error {
	return b.deleteGroup(group)
}

func (b *broken) RegisterAgent(_ context.Context, a ms.AgentInfo) error {
	return b.register(a)
}

func (b *broken) GetAgent(_ context.Context, id string) (ms.AgentInfo, error) {
	return b.getAgent(id)
}

func (b *broken) ListAgents(_ context.Context, f ms.AgentFilter) ([]ms.AgentInfo, error) {
	return b.listAgents(f)
}

func (b *broken) DeregisterAgent(_ context.Context, id string) error {
	return b.deregister(id)
}

func (b *broken) AcquirePartitionLease(_ context.Context, k ms.LeaseKey, agent string, d time.Duration) (ms.PartitionLease, error) {
	return b.acquire(k, agent, d)
}

func (b *broken) AcquirePartitionLeases(_ context.Context, keys []ms.LeaseKey, agent string, d time.Duration) ([]ms.PartitionLease, error) {
	return b.batch(keys, agent, d)
}

func (b *broken) GetPartitionLease(_ context.Context, k ms.LeaseKey) (ms.PartitionLease, error) {
	return b.getLease(k)
}

func (b *broken) ReleasePartitionLease(_ context.Context, l ms.PartitionLease) error {
	return b.release(l)
}

func (b *broken) ListPartitionLeases(_ context.Context, f ms.LeaseFilter) ([]ms.PartitionLease, error) {
	return b.listLeases(f)
}
