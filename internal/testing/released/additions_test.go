//go:build unix

package released

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/memory"
	"github.com/metastore/metastore/coordinator"
	"github.com/metastore/metastore/internal/testing/fleet"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/transfer"
)

// These are the steps of TestBothVersionsShareAStore about what the release does not know: sessions,
// notifications, drains, pins, bounds and the deletion of offsets by topic.

const inSession = "in session"

// orders pin a partition of each of the sample's topics.
var orders = metastore.Placement{
	Drains: []string{awkward},
	Pins: []metastore.Pin{
		{LeaseKey: metastore.LeaseKey{Topic: "orders", Partition: 5, ConsumerGroup: awkward}, Name: awkward},
		{LeaseKey: metastore.LeaseKey{Topic: "orders2"}, Name: "second"},
	},
}

func heartbeat(sequence int64) map[string]string {
	return map[string]string{metastore.SessionKey: metastore.Session{ID: "one", Sequence: sequence}.String()}
}

// on reports whether the store's DSN has one of some schemes.
func (p pair) on(schemes ...string) bool {
	scheme, _, _ := strings.Cut(p.dsn, ":")
	return slices.Contains(schemes, scheme)
}

func (p pair) placement(t *testing.T) metastore.Placement {
	t.Helper()
	placement, err := fleet.Call[metastore.Placement](t.Context(), p.today, "GetPlacement", nil)
	require.NoError(t, err)
	return placement
}

func (p pair) giveOrders(t *testing.T) {
	t.Helper()
	require.NoError(t, p.today.Do(t.Context(), "SetDrain", orders.Drains[0], true))
	for _, pin := range orders.Pins {
		require.NoError(t, p.today.Do(t.Context(), "SetPin", pin.LeaseKey, pin.Name))
	}
	require.Equal(t, orders, p.placement(t))
}

// coordinates runs a group with sessions under migrate=false, and leaves the store empty.
func (p pair) coordinates(t *testing.T) {
	if p.first != p.released {
		return // the store has had the additions from the start
	}
	g, ctx := fleet.NewGroup(t, testenv.With(p.dsn, "migrate=false"), time.Hour), t.Context()
	g.Config.SessionTimeout = fleet.ShortTimeout(p.dsn)
	stays, crashes := g.Join("stays", fleet.Today), g.Join("crashes", fleet.Today)
	g.Await("stays", "crashes")
	crashes.Kill()
	g.Await("stays") // no lease expires, so it was the session that ended
	stays.Stop()
	require.NoError(t, g.Store.DeleteTopic(ctx, g.Config.Topics[0]))

	err := coordinator.Drain(ctx, g.Store, "stays")
	if p.on("dynamodb", "consul") { // they need no new table
		require.NoError(t, err)
		require.NoError(t, coordinator.Undrain(ctx, g.Store, "stays"))
	} else {
		require.ErrorContains(t, err, "metastore migrate")
	}
}

// adds comes after both have opened the store without migrate=false. The later steps use what it leaves.
func (p pair) adds(t *testing.T) {
	ctx := t.Context()
	p.giveOrders(t)
	require.NoError(t, p.today.Do(ctx, "Notify", awkward, "token"))
	require.NoError(t, p.today.RegisterAgent(ctx, metastore.AgentInfo{ID: inSession, Metadata: heartbeat(1)}))
	require.NoError(t, p.today.Do(ctx, "RenewSession", inSession, heartbeat(2)))

	before := readAll(t, p.today)
	require.NoError(t, p.released.Open(testenv.With(p.dsn, "migrate=false")))
	require.NoError(t, p.released.Open(p.dsn))
	require.Equal(t, before, readAll(t, p.released))
}

func (p pair) keeps(t *testing.T) {
	ctx := t.Context()
	assert.Equal(t, orders, p.placement(t))
	token, err := fleet.Call[string](ctx, p.today, "AwaitNotification", awkward, "", 0)
	require.NoError(t, err)
	assert.Equal(t, "token", token)
	require.NoError(t, p.today.Do(ctx, "RenewSession", inSession, heartbeat(3)))

	// The release's deregistration ends a session for good.
	require.NoError(t, p.released.DeregisterAgent(ctx, inSession))
	assert.ErrorIs(t, p.today.Do(ctx, "RenewSession", inSession, heartbeat(4)), metastore.ErrNotFound)
}

// deletesOffsets deletes a group's offsets on "orders", whose name starts that of the other topic.
func (p pair) deletesOffsets(t *testing.T) {
	ctx := t.Context()
	listed := func() []metastore.ConsumerOffset {
		t.Helper()
		offsets, err := p.released.ListConsumerOffsets(ctx, metastore.OffsetFilter{})
		require.NoError(t, err)
		return offsets
	}
	lease := acquire(t, p.released, metastore.LeaseKey{Topic: "orders", Partition: 5, ConsumerGroup: awkward}, "first")
	require.NoError(t, testenv.Commit(ctx, p.released.Store, lease, 50))
	require.NoError(t, p.released.CommitOffset(ctx, metastore.ConsumerOffset{ConsumerGroup: awkward, Topic: "orders2", Offset: 7}, metastore.Unfenced))
	kept := slices.DeleteFunc(listed(), func(o metastore.ConsumerOffset) bool { return o.ConsumerGroup == awkward && o.Topic == "orders" })
	require.Len(t, kept, 3, "billing's two, and the group's on the other topic")

	require.NoError(t, p.today.Do(ctx, "DeleteConsumerOffsets", awkward, "orders"))
	require.Equal(t, kept, listed())
	_, err := p.released.GetCommittedOffset(ctx, awkward, lease.Topic, lease.Partition)
	require.ErrorIs(t, err, metastore.ErrNotFound)

	// The lease has stayed, and a commit under it brings back no other offset.
	require.NoError(t, testenv.Commit(ctx, p.released.Store, lease, 1))
	again, err := p.today.GetCommittedOffset(ctx, awkward, lease.Topic, lease.Partition)
	require.NoError(t, err)
	require.EqualValues(t, 1, again.Offset)
	require.ElementsMatch(t, append(kept, again), listed())
}

// requireBounds checks ListBounds, of all topics and of the first by name, against what both versions
// have read. Every partition is to have the same start offset.
func (p pair) requireBounds(t *testing.T, data testenv.Data, start int64) {
	t.Helper()
	var want []metastore.Bounds
	for _, partition := range data.Partitions {
		b := metastore.Bounds{Topic: partition.Topic, Partition: partition.ID, StartOffset: start, HighWatermark: partition.HighWatermark}
		first := slices.IndexFunc(data.Segments, func(s metastore.SegmentInfo) bool { return s.Topic == b.Topic && s.Partition == b.Partition })
		if first >= 0 && !p.on("cockroachdb", "dynamodb", "consul") { // these do not report a first segment
			b.FirstSegment, b.HasSegments = data.Segments[first].BaseOffset, true
		}
		want = append(want, b)
	}
	for topic, want := range map[string][]metastore.Bounds{"": want, data.Topics[0].Name: want[:data.Topics[0].PartitionCount]} {
		got, err := fleet.Call[[]metastore.Bounds](t.Context(), p.today, "ListBounds", topic)
		require.NoError(t, err)
		require.Equal(t, want, got, "the bounds of %q", topic)
	}
}

// requireOrdersLeftBehind checks that neither an export of the store nor a copy of it carries an order.
func (p pair) requireOrdersLeftBehind(t *testing.T, export []byte) {
	t.Helper()
	imported, copied, ctx := memory.New(), memory.New(), t.Context()
	_, err := transfer.Import(ctx, imported, bytes.NewReader(export), transfer.Options{})
	require.NoError(t, err)
	_, err = transfer.Copy(ctx, testenv.Open(t, p.dsn), copied, transfer.Options{})
	require.NoError(t, err)
	for _, store := range []*metastore.Store{imported, copied} {
		requireSample(t, store)
		placement, err := store.GetPlacement(ctx, nil)
		require.NoError(t, err)
		assert.Empty(t, placement.Drains)
		assert.Empty(t, placement.Pins)
	}
}
