//go:build unix

package released

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/memory"
	"github.com/metastore/metastore/internal/testing/fleet"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	fleet.Roles.Play()
	m.Run()
}

const awkward = "é😀 \"'\\/#%\t\n\x1b\u2028\ufeff"

// pair is two processes of different versions on one store. The first created it.
type pair struct {
	first, second   *fleet.Process
	today, released *fleet.Process // the same two
	dsn             string
}

// The steps share a store, since making one is the costly part, and each builds on the last.
var steps = []struct {
	name string
	run  func(pair, *testing.T)
}{
	{"the second opens what the first made", pair.opens},
	{"today's coordinator needs no migration", pair.coordinates},
	{"the second reads what the first wrote", pair.reads},
	{"the second changes it, and the first reopens", pair.reopens},
	{"today's adds what is new, and the release reopens", pair.adds},
	{"fences and epochs hold across both", pair.fences},
	{"what is new has outlasted the release's writes", pair.keeps},
	{"today's deletes a group's offsets on one topic", pair.deletesOffsets},
	{"the second deletes what the first made", pair.deletes},
	{"the release uses a log that today's has compacted", pair.sharesALog},
	{"the second imports the first's export", pair.imports},
}

func TestBothVersionsShareAStore(t *testing.T) {
	t.Parallel()
	for first, second := range map[fleet.Version]fleet.Version{fleet.Released: fleet.Today, fleet.Today: fleet.Released} {
		t.Run(string(first)+" first", func(t *testing.T) {
			t.Parallel()
			fleet.Each(t, func(t *testing.T, dsn string) {
				of := map[fleet.Version]*fleet.Process{first: fleet.Open(t, first, dsn), second: fleet.Start(t, second)}
				p := pair{of[first], of[second], of[fleet.Today], of[fleet.Released], dsn}
				for _, step := range steps {
					if !t.Run(step.name, func(t *testing.T) { step.run(p, t) }) {
						return
					}
				}
				p.first.Stop()
				p.second.Stop()
			})
		})
	}
}

// contents is all that a store shows, with the IDs and times that it chose.
type contents struct {
	testenv.Data
	Agents []metastore.AgentInfo
	Leases []metastore.PartitionLease
}

func readAll(t *testing.T, p *fleet.Process) contents {
	t.Helper()
	c, ctx := contents{Data: testenv.Read(t, p.Store)}, t.Context()
	var err error
	c.Topics, err = p.ListTopics(ctx)
	require.NoError(t, err)
	c.Offsets, err = p.ListConsumerOffsets(ctx, metastore.OffsetFilter{})
	require.NoError(t, err)
	c.Agents, err = p.ListAgents(ctx, metastore.AgentFilter{IncludeStale: true})
	require.NoError(t, err)
	c.Leases, err = p.ListPartitionLeases(ctx, metastore.LeaseFilter{IncludeEnded: true})
	require.NoError(t, err)
	return c
}

// agreed returns what the store holds, which both must see alike.
func (p pair) agreed(t *testing.T) contents {
	t.Helper()
	c := readAll(t, p.first)
	require.Equal(t, c, readAll(t, p.second))
	return c
}

func acquire(t *testing.T, p *fleet.Process, key metastore.LeaseKey, agent string) metastore.PartitionLease {
	t.Helper()
	lease, err := p.AcquirePartitionLease(t.Context(), key, agent, time.Hour)
	require.NoError(t, err)
	return lease
}

// opens uses migrate=false, so that the next steps are on a store that only the first has set up.
func (p pair) opens(t *testing.T) {
	require.NoError(t, p.second.Open(testenv.With(p.dsn, "migrate=false")))
	require.Empty(t, p.agreed(t).Topics)
}

func (p pair) reads(t *testing.T) {
	testenv.Sample(t, p.first.Store)
	requireSample(t, p.second.Store)

	agent := metastore.AgentInfo{
		ID: awkward, Address: awkward, AvailabilityZone: awkward, AgentGroup: awkward,
		Metadata: map[string]string{"": "", awkward: awkward}, StartedAt: written,
	}
	require.NoError(t, p.first.RegisterAgent(t.Context(), agent))
	lease := acquire(t, p.first, metastore.LeaseKey{Topic: "orders", Partition: 11, ConsumerGroup: awkward}, awkward)
	c := p.agreed(t)
	require.Len(t, c.Agents, 1)
	agent.LastHeartbeat = c.Agents[0].LastHeartbeat
	assert.Equal(t, agent, c.Agents[0])
	assert.Contains(t, c.Leases, lease)
	p.requireBounds(t, c.Data, 0)
	assert.ErrorIs(t, p.second.RegisterAgent(t.Context(), metastore.AgentInfo{ID: "other", Address: awkward}), metastore.ErrConflict)
}

func (p pair) reopens(t *testing.T) {
	ctx, want := t.Context(), memory.New()
	testenv.Sample(t, want)
	require.NoError(t, p.second.Open(p.dsn))
	for _, store := range []*metastore.Store{want, p.second.Store} {
		_, err := store.UpdateTopic(ctx, "orders", metastore.TopicUpdate{PartitionCount: new(int32(13)), Config: map[string]string{awkward: ""}})
		require.NoError(t, err)
		for _, partition := range []int32{2, 12} {
			segment := metastore.SegmentInfo{Topic: "orders", Partition: partition, BaseOffset: 110, EndOffset: 119, Key: awkward, CreatedAt: written}
			require.NoError(t, store.AddSegment(ctx, segment, metastore.Unfenced))
			require.NoError(t, store.UpdateHighWatermark(ctx, "orders", partition, 120, metastore.Unfenced))
			offset := metastore.ConsumerOffset{ConsumerGroup: awkward, Topic: "orders", Partition: partition, Offset: 115}
			require.NoError(t, store.CommitOffset(ctx, offset, metastore.Unfenced))
		}
		overlapping := metastore.SegmentInfo{Topic: "orders", Partition: 10, BaseOffset: 109, EndOffset: 119}
		require.ErrorIs(t, store.AddSegment(ctx, overlapping, metastore.Unfenced), metastore.ErrConflict)
	}
	before := readAll(t, p.second)
	require.NoError(t, p.first.Open(testenv.With(p.dsn, "migrate=false")))
	require.NoError(t, p.first.Open(p.dsn))
	require.Equal(t, before, readAll(t, p.first))
	require.Equal(t, testenv.Read(t, want), testenv.Read(t, p.first.Store))
}

// fencedWrites makes each write that a lease guards, and returns the errors.
func fencedWrites(t *testing.T, p *fleet.Process, lease metastore.PartitionLease) []error {
	ctx, fence := t.Context(), lease.Fence()
	if lease.ConsumerGroup != "" {
		return []error{testenv.Commit(ctx, p.Store, lease, lease.Epoch)}
	}
	_, err := p.DeleteSegmentsBefore(ctx, lease.Topic, lease.Partition, lease.Epoch, fence)
	segment := metastore.SegmentInfo{Topic: lease.Topic, Partition: lease.Partition, BaseOffset: lease.Epoch, EndOffset: lease.Epoch}
	return []error{err, p.AddSegment(ctx, segment, fence), p.UpdateHighWatermark(ctx, lease.Topic, lease.Partition, lease.Epoch, fence)}
}

// requireWrites checks that every write under a lease has one outcome, whichever process makes it.
func (p pair) requireWrites(t *testing.T, lease metastore.PartitionLease, want error) {
	t.Helper()
	for _, err := range append(fencedWrites(t, p.first, lease), fencedWrites(t, p.second, lease)...) {
		require.ErrorIs(t, err, want)
	}
}

func (p pair) fences(t *testing.T) {
	ctx := t.Context()
	for _, group := range []string{"", awkward} {
		key := metastore.LeaseKey{Topic: "orders", Partition: 5, ConsumerGroup: group}
		require.NoError(t, p.first.RegisterAgent(ctx, metastore.AgentInfo{ID: "first"}))
		require.NoError(t, p.second.RegisterAgent(ctx, metastore.AgentInfo{ID: "second"}))
		one := acquire(t, p.first, key, "first")
		p.requireWrites(t, one, nil)

		_, err := p.second.AcquirePartitionLease(ctx, key, "second", time.Hour)
		require.ErrorIs(t, err, metastore.ErrConflict)
		granted, err := p.second.AcquirePartitionLeases(ctx, []metastore.LeaseKey{key}, "second", time.Hour)
		require.NoError(t, err)
		require.Empty(t, granted)
		require.NoError(t, p.second.RegisterAgent(ctx, metastore.AgentInfo{ID: "first"}))
		require.Equal(t, one.Fence(), acquire(t, p.second, key, "first").Fence(), "a heartbeat and a renewal keep the term")

		require.NoError(t, p.second.ReleasePartitionLease(ctx, one))
		granted, err = p.second.AcquirePartitionLeases(ctx, []metastore.LeaseKey{key}, "second", time.Hour)
		require.NoError(t, err)
		require.Len(t, granted, 1)
		two := granted[0]
		require.Equal(t, one.Epoch+1, two.Epoch)
		p.requireWrites(t, one, metastore.ErrFenced)
		require.ErrorIs(t, p.first.ReleasePartitionLease(ctx, one), metastore.ErrFenced)

		require.NoError(t, p.first.DeregisterAgent(ctx, "second"))
		require.Equal(t, two.Epoch+1, acquire(t, p.first, key, "first").Epoch)
		p.requireWrites(t, two, metastore.ErrFenced)
	}
}

func (p pair) deletes(t *testing.T) {
	ctx := t.Context()
	stale := acquire(t, p.first, held, "first")
	removed, err := p.second.DeleteSegmentsBefore(ctx, held.Topic, held.Partition, 110, stale.Fence())
	require.NoError(t, err)
	assert.Equal(t, 2, removed)
	_, err = p.first.FindSegmentForOffset(ctx, held.Topic, held.Partition, 100)
	assert.ErrorIs(t, err, metastore.ErrNotFound)

	require.NoError(t, p.second.DeleteConsumerGroup(ctx, awkward))
	offsets, err := p.first.ListConsumerOffsets(ctx, metastore.OffsetFilter{})
	require.NoError(t, err)
	assert.Len(t, offsets, 2, "billing's offsets stay")

	for _, agent := range []string{"first", awkward} {
		require.NoError(t, p.second.DeregisterAgent(ctx, agent))
	}
	live, err := p.first.ListPartitionLeases(ctx, metastore.LeaseFilter{})
	require.NoError(t, err)
	assert.Empty(t, live)

	// A topic that is made again inherits nothing, and an old fence does not fit it though its epoch does.
	require.NoError(t, p.second.DeleteTopic(ctx, "orders"))
	_, err = p.second.CreateTopic(ctx, metastore.Topic{Name: "orders", PartitionCount: 12})
	require.NoError(t, err)
	require.NoError(t, p.first.RegisterAgent(ctx, metastore.AgentInfo{ID: "heir", Address: awkward}))
	require.Equal(t, stale.Epoch, acquire(t, p.first, held, "heir").Epoch)
	p.requireWrites(t, stale, metastore.ErrFenced)
	c := p.agreed(t)
	assert.Empty(t, c.Segments)
	assert.Empty(t, c.Offsets)
	assert.Equal(t, metastore.Placement{Drains: orders.Drains, Pins: orders.Pins[1:]}, p.placement(t), "only the other topic's pin stays")
	for _, partition := range c.Partitions {
		assert.Zero(t, partition.HighWatermark)
	}
	require.NoError(t, p.second.DeregisterAgent(ctx, "heir"))
	p.empty(t)
}

// empty has the second delete the sample's topics, which must leave nothing.
func (p pair) empty(t *testing.T) {
	t.Helper()
	for _, topic := range []string{"orders", "orders2"} {
		require.NoError(t, p.second.DeleteTopic(t.Context(), topic))
	}
	c := p.agreed(t)
	require.Zero(t, len(c.Topics)+len(c.Offsets)+len(c.Agents)+len(c.Leases), "%+v", c)
}

func (p pair) imports(t *testing.T) {
	testenv.Sample(t, p.first.Store)
	p.giveOrders(t)
	export, err := fleet.Call[[]byte](t.Context(), p.first, "Export")
	require.NoError(t, err)
	p.requireOrdersLeftBehind(t, export)
	p.empty(t)
	require.NoError(t, p.second.Do(t.Context(), "Import", export))
	requireSample(t, p.first.Store)
	assert.Empty(t, p.placement(t).Pins, "an import revives no pin")
}
