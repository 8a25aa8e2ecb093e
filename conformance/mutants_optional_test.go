package conformance

import (
	"context"
	"crypto/rand"
	"net"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	ms "github.com/metastore/metastore"
	"github.com/metastore/metastore/conformance/internal/faults"
	"github.com/metastore/metastore/conformance/internal/harness"
)

// overlay is the memory backend with all its optional interfaces, of which a mutant replaces one. Only a
// mutant's own steps cross the network, and the registrations by which the suite tries its proxy.
type overlay struct {
	*ms.Store
	link *dialler
	// shared is the same for all of a store's handles.
	shared *atomic.Int64
}

func (o overlay) trip(ctx context.Context) error { return o.link.roundTrip(ctx, "", 0) }

func (o overlay) RegisterAgent(ctx context.Context, agent ms.AgentInfo) error {
	if err := o.trip(ctx); err != nil {
		return err
	}
	return o.Store.RegisterAgent(ctx, agent)
}

func (o overlay) Close() error { return o.link.closeIdle() }

// resending applies a write, and applies it again if the reply is lost.
func (o overlay) resending(ctx context.Context, write func() error) error {
	if err := write(); o.trip(ctx) == nil {
		return err
	}
	return write()
}

func overlayDSN(server string, shared *atomic.Int64, mutate func(overlay) ms.MetadataStore) string {
	name := rand.Text()
	brokenStores.store(name, func(ctx context.Context, opts ms.Options, w *wire) (ms.MetadataStore, error) {
		store, err := ms.Open(ctx, "memory://"+name, ms.WithClock(opts.Now))
		return mutate(overlay{store, &dialler{dsn: &url.URL{Host: w.server}, idle: make(chan net.Conn, 4), ping: []byte("ping")}, shared}), err
	})
	return "broken://" + server + "/" + name
}

type releaseGuardsItsFirstKey struct{ overlay }

func (m releaseGuardsItsFirstKey) ReleasePartitionLeases(ctx context.Context, leases []ms.PartitionLease) error {
	if err := m.trip(ctx); err != nil {
		return err
	}
	if current, err := m.GetPartitionLease(ctx, leases[1].LeaseKey); err == nil {
		leases = harness.List(leases[0], current)
	}
	return m.Store.ReleasePartitionLeases(ctx, leases)
}

type releaseHidesALaterFailure struct{ overlay }

func (m releaseHidesALaterFailure) ReleasePartitionLeases(ctx context.Context, leases []ms.PartitionLease) error {
	for i, some := range slices.Collect(slices.Chunk(leases, 128)) {
		if err := m.trip(ctx); err == nil {
			_ = m.Store.ReleasePartitionLeases(ctx, some)
		} else if i == 0 {
			return err
		}
	}
	return nil
}

type batchClaimsWhatItDidNotWrite struct{ overlay }

func (m batchClaimsWhatItDidNotWrite) AcquirePartitionLeases(ctx context.Context, keys []ms.LeaseKey, agent string, d time.Duration) ([]ms.PartitionLease, error) {
	if err := m.trip(ctx); err != nil {
		return harness.List(ms.PartitionLease{LeaseKey: keys[len(keys)-1], LeaderAgentID: agent, Epoch: 1}), err
	}
	return m.Store.AcquirePartitionLeases(ctx, keys, agent, d)
}

type boundsHideAFailure struct{ overlay }

func (m boundsHideAFailure) ListBounds(ctx context.Context, topic string) ([]ms.Bounds, error) {
	bounds, err := m.Store.ListBounds(ctx, topic)
	if m.trip(ctx) != nil {
		for i := range bounds {
			bounds[i].StartOffset = 0
		}
	}
	return bounds, err
}

// firstSegmentsAreLost declares FirstSegments, as the memory backend does, but gives none.
type firstSegmentsAreLost struct{ overlay }

func (m firstSegmentsAreLost) ListBounds(ctx context.Context, topic string) ([]ms.Bounds, error) {
	bounds, err := m.Store.ListBounds(ctx, topic)
	for i := range bounds {
		bounds[i].FirstSegment, bounds[i].HasSegments = 0, false
	}
	return bounds, err
}

// pinsAreSweptLater shows a pin in each new topic once the request that was to sweep them has failed.
type pinsAreSweptLater struct{ overlay }

func (m pinsAreSweptLater) DeleteTopic(ctx context.Context, name string) error {
	if err := m.Store.DeleteTopic(ctx, name); err != nil {
		return err
	}
	err := m.trip(ctx)
	if err != nil {
		m.shared.Add(1)
	}
	return err
}

func (m pinsAreSweptLater) CreateTopic(ctx context.Context, topic ms.Topic) (ms.Topic, error) {
	created, err := m.Store.CreateTopic(ctx, topic)
	if err == nil && m.shared.Load() > 0 {
		err = m.SetPin(ctx, ms.LeaseKey{Topic: topic.Name, ConsumerGroup: faults.Scratch}, harness.Alice)
	}
	return created, err
}

type writesAreResent struct{ overlay }

func (m writesAreResent) DeleteConsumerOffsets(ctx context.Context, group, topic string) error {
	return m.resending(ctx, func() error { return m.Store.DeleteConsumerOffsets(ctx, group, topic) })
}

func (m writesAreResent) SetDrain(ctx context.Context, name string, drained bool) error {
	return m.resending(ctx, func() error { return m.Store.SetDrain(ctx, name, drained) })
}

type callsStopAtAPage struct{ overlay }

func (m callsStopAtAPage) ListBounds(ctx context.Context, topic string) ([]ms.Bounds, error) {
	bounds, err := m.Store.ListBounds(ctx, topic)
	return firstPage(bounds), err
}

func (m callsStopAtAPage) FindAgents(ctx context.Context, key, value string) ([]ms.AgentInfo, error) {
	agents, err := m.Store.FindAgents(ctx, key, value)
	return firstPage(agents), err
}

func (m callsStopAtAPage) GetPlacement(ctx context.Context, group *string) (ms.Placement, error) {
	placement, err := m.Store.GetPlacement(ctx, group)
	placement.Pins = firstPage(placement.Pins)
	return placement, err
}

func (m callsStopAtAPage) DeleteConsumerOffsets(ctx context.Context, group, topic string) error {
	left := laterPages(harness.Known(m.ListConsumerOffsets(ctx, ms.OffsetFilter{ConsumerGroup: group, Topic: topic})))
	err := m.Store.DeleteConsumerOffsets(ctx, group, topic)
	for _, offset := range left {
		_ = m.CommitOffset(ctx, offset, ms.Unfenced)
	}
	return err
}

// drainsExpire loses its drains once the handle that wrote them has closed, as with a server's session.
type drainsExpire struct{ overlay }

func (m drainsExpire) Close() error {
	ctx := context.Background()
	for _, name := range harness.Known(m.GetPlacement(ctx, nil)).Drains {
		_ = m.SetDrain(ctx, name, false)
	}
	return m.overlay.Close()
}

// expiryComparesNanoseconds refuses an expiry on the real clock, whose times have more digits than were seen.
type expiryComparesNanoseconds struct{ overlay }

func (m expiryComparesNanoseconds) ExpireAgent(ctx context.Context, seen ms.AgentInfo) error {
	if !seen.LastHeartbeat.Equal(harness.Start) {
		return ms.ErrConflict
	}
	return m.Store.ExpireAgent(ctx, seen)
}

// emptyTokenIsStored counts a key for each channel's first token, and never removes it.
type emptyTokenIsStored struct{ overlay }

func (m emptyTokenIsStored) Notify(ctx context.Context, name, token string) error {
	if token != "" {
		m.shared.Add(1)
	}
	return m.Store.Notify(ctx, name, token)
}

type waitLeavesAGoroutine struct {
	overlay
	until <-chan struct{}
}

func (m waitLeavesAGoroutine) AwaitNotification(ctx context.Context, name, last string, wait time.Duration) (string, error) {
	go func() { <-m.until }()
	return m.Store.AwaitNotification(ctx, name, last, wait)
}

func mutated[M interface {
	~struct{ overlay }
	ms.MetadataStore
}](o overlay) ms.MetadataStore {
	return M{o}
}

func TestBugsInOptionalCallsAreCaught(t *testing.T) {
	run, wait := together(t)
	defer wait()
	server := echoServer(t)
	for _, m := range []struct {
		caughtBy, phrase string
		mutate           func(overlay) ms.MetadataStore
	}{
		{"Races/LeaseBatches", "of ReleasePartitionLeases; bob took over", mutated[releaseGuardsItsFirstKey]},
		{"Faults/LongWrite", "Leases has 1 items; want 0", mutated[releaseHidesALaterFailure]},
		{"Faults/Cut", harness.RuleClaim, mutated[batchClaimsWhatItDidNotWrite]},
		{"Faults/Cut", "ListBounds, with its connection cut", mutated[boundsHideAFailure]},
		{"Faults/Cut", "Pins has 1 items; want 0", mutated[pinsAreSweptLater]},
		{"LostReplies/DeleteOffsets", "another offset was committed", mutated[writesAreResent]},
		{"LostReplies/Placement", "the drain was removed", mutated[writesAreResent]},
		{"Bounds/EveryPartition", "FirstSegment is 0, and should be 20", mutated[firstSegmentsAreLost]},
		{"Paging/ManyWatermarks", "a list of bounds holds every watermark", mutated[callsStopAtAPage]},
		{"Paging/OverAThousandTopics", "the bounds of every topic", mutated[callsStopAtAPage]},
		{"Paging/OverAThousandAgents", "FindAgents finds every agent", mutated[callsStopAtAPage]},
		{"Paging/OverAThousandPins", "holds every pin", mutated[callsStopAtAPage]},
		{"Paging/OverAThousandOffsetsOnATopic", "takes all the group's offsets", mutated[callsStopAtAPage]},
		{"Durability/ServerExpiresNothingWithinSeconds", "a drain stays", mutated[drainsExpire]},
		{"Sessions/ExpiryWorks", "as GetAgent showed it", mutated[expiryComparesNanoseconds]},
		{"Leaks/EmptyToken", "leaves no keys", mutated[emptyTokenIsStored]},
		{"Leaks/CloseLeavesNoGoroutines", "mutants_optional_test.go", func(o overlay) ms.MetadataStore { return waitLeavesAGoroutine{o, t.Context().Done()} }},
	} {
		run(m.caughtBy, func(t *testing.T) {
			var shared atomic.Int64
			cfg := configure(harness.List(WithKeyCount(func(context.Context, string) (int, error) { return int(shared.Load()), nil })))
			cfg.Waits.Settling = time.Second
			requireOutcome(t, Failed, m.phrase, resultOf(t, m.caughtBy, overlayDSN(server, &shared, m.mutate), cfg))
		})
	}
}

// As gRPC does, the client dials without the caller's context, and reads through the raw connection.
func TestAClientThatDialsInTheBackgroundIsNotInTheProcess(t *testing.T) {
	server := echoServer(t)
	dsn := diallerDSN("alias", func(d *dialler) {
		conn, err := net.DialTCP("tcp", nil, harness.Known(net.ResolveTCPAddr("tcp", server)))
		require.NoError(t, err)
		go func() { _ = harness.Known(conn.SyscallConn()).Read(func(uintptr) bool { return false }) }()
		d.trip, d.close = func(context.Context, string, int) error { return nil }, conn.Close
	})
	requireOutcome(t, Skipped, "not checked: the DSN names no host and port", resultOf(t, "Races/Leases", dsn, configure(nil)))
}
