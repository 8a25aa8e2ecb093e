//go:build unix

package released

import (
	"bytes"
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
// notifications, drains and pins.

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
	if strings.HasPrefix(p.dsn, "dynamodb:") || strings.HasPrefix(p.dsn, "consul:") { // they need no new table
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
