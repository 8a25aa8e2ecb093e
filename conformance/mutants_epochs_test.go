package conformance

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	ms "github.com/metastore/metastore"
	"github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/conformance/internal/segments"
)

// The mutants in this file get grants, raised epochs, restored topics or the order of times wrong. Those of the
// subject Restore need a server's snapshot, and are in examples/etcd.

type runGoesByTheEpochAlone struct{ overlay }

func (m runGoesByTheEpochAlone) LoadSegments(ctx context.Context, run []ms.SegmentInfo, f ms.Fence) (int, error) {
	f.AcquiredAt = time.Time{}
	return len(run), m.AddSegments(ctx, run, f)
}

type bulkReleaseGoesByTheEpochAlone struct{ overlay }

func (m bulkReleaseGoesByTheEpochAlone) ReleasePartitionLeases(ctx context.Context, leases []ms.PartitionLease) error {
	for i := range leases {
		leases[i] = harness.Ended(leases[i])
	}
	return m.Store.ReleasePartitionLeases(ctx, leases)
}

type endedTermForgetsItsTime struct{ overlay }

func (m endedTermForgetsItsTime) CommitOffset(ctx context.Context, o ms.ConsumerOffset, f ms.Fence) error {
	if harness.ErrOf(m.GetPartitionLease(ctx, f.LeaseKey)) != nil {
		f.AcquiredAt = time.Time{}
	}
	return m.Store.CommitOffset(ctx, o, f)
}

type rebuiltFenceIsRefused struct{ overlay }

func (m rebuiltFenceIsRefused) CommitOffset(ctx context.Context, o ms.ConsumerOffset, f ms.Fence) error {
	if f != ms.Unfenced && f.AcquiredAt.IsZero() {
		return ms.ErrFenced
	}
	return m.Store.CommitOffset(ctx, o, f)
}

// writesShareAVerdict judges every commit of an epoch by the first one's AcquiredAt.
type writesShareAVerdict struct{ overlay }

func (m writesShareAVerdict) CommitOffset(ctx context.Context, o ms.ConsumerOffset, f ms.Fence) error {
	m.shared.CompareAndSwap(0, f.AcquiredAt.UnixMilli())
	f.AcquiredAt = time.UnixMilli(m.shared.Load())
	return m.Store.CommitOffset(ctx, o, f)
}

// baseLiftsOnlyNewKeys grants one above the last epoch of a key that has had one.
type baseLiftsOnlyNewKeys struct{ overlay }

func (m baseLiftsOnlyNewKeys) AcquirePartitionLease(ctx context.Context, k ms.LeaseKey, agent string, d time.Duration) (ms.PartitionLease, error) {
	terms := harness.Known(m.ListPartitionLeases(ctx, harness.EveryLease))
	lease, err := m.Store.AcquirePartitionLease(ctx, k, agent, d)
	for _, last := range terms {
		if last.LeaseKey == k {
			lease.Epoch = min(lease.Epoch, last.Epoch+1)
		}
	}
	return lease, err
}

// baseIsReadFirst grants by the BaseEpoch that it read in an earlier request.
type baseIsReadFirst struct{ overlay }

func (m baseIsReadFirst) AcquirePartitionLease(ctx context.Context, k ms.LeaseKey, agent string, d time.Duration) (ms.PartitionLease, error) {
	read := harness.Known(m.GetTopic(ctx, k.Topic)).BaseEpoch
	if err := m.trip(ctx); err != nil {
		return ms.PartitionLease{}, err
	}
	lease, err := m.Store.AcquirePartitionLease(ctx, k, agent, d)
	lease.Epoch -= harness.Known(m.GetTopic(ctx, k.Topic)).BaseEpoch - read
	return lease, err
}

func (m baseIsReadFirst) AcquirePartitionLeases(ctx context.Context, keys []ms.LeaseKey, agent string, d time.Duration) ([]ms.PartitionLease, error) {
	var leases []ms.PartitionLease
	for _, key := range keys {
		if lease, err := m.AcquirePartitionLease(ctx, key, agent, d); err == nil {
			leases = append(leases, lease)
		}
	}
	return leases, nil
}

// raiseIsLeftForLater returns before it has applied.
type raiseIsLeftForLater struct{ overlay }

func (raiseIsLeftForLater) RaiseBaseEpoch(context.Context, string, string, int64) error { return nil }

type raiseIgnoresTheID struct{ overlay }

func (m raiseIgnoresTheID) RaiseBaseEpoch(ctx context.Context, topic, _ string, base int64) error {
	stored, err := m.GetTopic(ctx, topic)
	if err != nil {
		return err
	}
	if err := m.trip(ctx); err != nil {
		return err
	}
	return m.Store.RaiseBaseEpoch(ctx, topic, harness.Known(m.GetTopic(ctx, stored.Name)).ID, base)
}

type restoreMakesANewID struct{ overlay }

func (m restoreMakesANewID) RestoreTopic(ctx context.Context, topic ms.Topic) (ms.Topic, error) {
	return m.CreateTopic(ctx, topic)
}

// offsetsOutliveTheirTopic shows a deleted topic's offset again once its ID is back.
type offsetsOutliveTheirTopic struct{ overlay }

func (m offsetsOutliveTheirTopic) RestoreTopic(ctx context.Context, topic ms.Topic) (ms.Topic, error) {
	restored, err := m.Store.RestoreTopic(ctx, topic)
	_ = m.CommitOffset(ctx, ms.ConsumerOffset{ConsumerGroup: harness.Billing, Topic: topic.Name}, ms.Unfenced)
	return restored, err
}

// topicIDIsTrusted takes it that a topic's ID never recurs. Its writes go to whichever topic has their fence's ID,
// and it sweeps a deleted topic's offsets by its ID, in a later request.
type topicIDIsTrusted struct{ overlay }

func (m topicIDIsTrusted) waive(ctx context.Context, f ms.Fence) ms.Fence {
	if m.trip(ctx) == nil && harness.Known(m.GetTopic(ctx, f.Topic)).ID == f.TopicID {
		return ms.Unfenced
	}
	return f
}

func (m topicIDIsTrusted) CommitOffset(ctx context.Context, o ms.ConsumerOffset, f ms.Fence) error {
	return m.Store.CommitOffset(ctx, o, m.waive(ctx, f))
}

func (m topicIDIsTrusted) AddSegment(ctx context.Context, s ms.SegmentInfo, f ms.Fence) error {
	return m.Store.AddSegment(ctx, s, m.waive(ctx, f))
}

func (m topicIDIsTrusted) DeleteTopic(ctx context.Context, name string) error {
	id := harness.Known(m.GetTopic(ctx, name)).ID
	err := m.Store.DeleteTopic(ctx, name)
	if m.trip(ctx) == nil && harness.Known(m.GetTopic(ctx, name)).ID == id {
		for _, o := range harness.Known(m.ListConsumerOffsets(ctx, ms.OffsetFilter{Topic: name})) {
			_ = m.DeleteConsumerOffsets(ctx, o.ConsumerGroup, name)
		}
	}
	return err
}

// misordering makes a mutant of a change to each TimeOrder.
func misordering(change func(*ms.TimeOrder)) func(overlay) ms.MetadataStore {
	return func(o overlay) ms.MetadataStore { return misordered{o, change} }
}

type misordered struct {
	overlay
	change func(*ms.TimeOrder)
}

func (m misordered) GetTimeOrder(ctx context.Context, topic string, partition int32) (ms.TimeOrder, error) {
	order, err := m.Store.GetTimeOrder(ctx, topic, partition)
	m.change(&order)
	return order, err
}

// replaceLeavesTheOrder keeps From where it was, unless a trim has moved it.
type replaceLeavesTheOrder struct{ overlay }

func (m replaceLeavesTheOrder) GetTimeOrder(ctx context.Context, topic string, partition int32) (ms.TimeOrder, error) {
	order, err := m.Store.GetTimeOrder(ctx, topic, partition)
	order.From = harness.Known(m.StartOffset(ctx, topic, partition))
	return order, err
}

func TestBugsInGrantsEpochsAndTimesAreCaught(t *testing.T) {
	run, wait := together(t)
	defer wait()
	server := echoServer(t)
	for _, m := range []struct {
		caughtBy, phrase string
		mutate           func(overlay) ms.MetadataStore
	}{
		{"Fencing/AnotherGrant", "term's renewal: AddSegments", mutated[runGoesByTheEpochAlone]},
		{"Fencing/AnotherGrant", "changes nothing: leases", mutated[bulkReleaseGoesByTheEpochAlone]},
		{"Fencing/AnotherGrant", "epoch alone: CommitOffset", mutated[endedTermForgetsItsTime]},
		{"Fencing/AnotherGrant", "with or without AcquiredAt", mutated[rebuiltFenceIsRefused]},
		{"Fencing/RacingWrites", "beside writes under", mutated[writesShareAVerdict]},
		{"Epochs/RaisedBaseEpoch", "a grant after a raise", mutated[baseLiftsOnlyNewKeys]},
		{"Epochs/Bump", "is a grant above it", mutated[baseLiftsOnlyNewKeys]},
		{"Epochs/RaiseNeeds", "under another topic's ID", mutated[raiseIgnoresTheID]},
		{"Epochs/NoLowEpoch", "is visible when a raise returns", mutated[raiseIsLeftForLater]},
		{"Races/BaseEpoch", "bob acquires partition 0 for billing for 1h0m0s: ok", mutated[baseIsReadFirst]},
		{"Races/BaseEpoch", "bob acquires partition 0 for 1h0m0s (its clock at +10.25s): ok", mutated[baseIsReadFirst]},
		{"Races/BaseEpoch", "of AcquirePartitionLeases; BaseEpoch is raised to 100", mutated[baseIsReadFirst]},
		{"Races/BaseEpoch", "the topic was deleted", mutated[raiseIgnoresTheID]},
		{"Topics/RestoredTopic", "RestoreTopic keeps the ID", mutated[restoreMakesANewID]},
		{"Topics/TopicRestored", "starts empty: offsets", mutated[offsetsOutliveTheirTopic]},
		{"Races/ReusedTopicID", "of CommitOffset; the topic was deleted and restored", mutated[topicIDIsTrusted]},
		{"Races/ReusedTopicID", "of AddSegment; the topic was deleted and restored", mutated[topicIDIsTrusted]},
		{"Races/ReusedTopicID", "deleted and restored", mutated[baseIsReadFirst]},
		{"Races/ReusedTopicID", "restored and written to", mutated[topicIDIsTrusted]},
		{"Log/SegmentIsFoundByTime", "where segments were added", misordering(func(o *ms.TimeOrder) { o.To, o.Latest = 1000, segments.Minute(6).UnixMilli() })},
		{"Log/SegmentOfALog", "appends step back", misordering(func(o *ms.TimeOrder) { o.StepBack = 0 })},
		{"Log/SegmentOfALog", "by a newer segment", mutated[replaceLeavesTheOrder]},
		{"Log/TimeOrderCovers", "from its first segment", misordering(func(o *ms.TimeOrder) { o.From = o.To - 10 })},
	} {
		run(m.caughtBy, func(t *testing.T) {
			dsn := overlayDSN(server, new(atomic.Int64), m.mutate)
			requireOutcome(t, Failed, m.phrase, resultOf(t, m.caughtBy, dsn, configure(nil)))
		})
	}
}
