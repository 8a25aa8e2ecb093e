package conformance

import (
	"cmp"
	"errors"
	"math"
	"time"

	ms "github.com/metastore/metastore"
	"github.com/metastore/metastore/conformance/internal/harness"
)

// raceMutant is a mutant whose bug lies between two of its steps. Its phrase is the rival's move.
type raceMutant struct {
	name, caughtBy, phrase string
	// repeatedBy, if set, is the case that finds the bug by chance where nothing marks the steps.
	repeatedBy string
	bug        bug
}

// raceMutants check and then write, with no sleep or yield between the two.
var raceMutants = []raceMutant{
	{"WatermarkFenceIsCheckedFirst", "Races/Watermarks", "bob took over", "Concurrency/NoFencedWriteLandsAfterTheNextGrant", func(b *broken) {
		b.raise = func(topic string, id int32, to int64, f ms.Fence) error {
			if b.stale(f) {
				return ms.ErrFenced
			}
			f = ms.Unfenced
			return b.sound.raise(topic, id, to, f)
		}
	}},
	{"SegmentFenceIsCheckedFirst", "Races/Segments", "bob took over", "Concurrency/NoFencedWriteLandsAfterTheNextGrant", func(b *broken) {
		b.addSegment = func(s ms.SegmentInfo, f ms.Fence) error {
			if b.stale(f) {
				return ms.ErrFenced
			}
			f = ms.Unfenced
			return b.sound.addSegment(s, f)
		}
	}},
	{"TrimFenceIsCheckedFirst", "Races/Segments", "bob took over", "Concurrency/NoFencedWriteLandsAfterTheNextGrant", func(b *broken) {
		b.trim = func(topic string, id int32, before int64, f ms.Fence) (int, error) {
			if b.stale(f) {
				return 0, ms.ErrFenced
			}
			f = ms.Unfenced
			return b.sound.trim(topic, id, before, f)
		}
	}},
	{"CommitFenceIsCheckedFirst", "Races/Offsets", "bob took over", "Concurrency/NoFencedWriteLandsAfterTheNextGrant", func(b *broken) {
		b.commit = func(o ms.ConsumerOffset, f ms.Fence) error {
			if b.stale(f) {
				return ms.ErrFenced
			}
			f = ms.Unfenced
			return b.sound.commit(o, f)
		}
	}},
	{"AcquireChecksFirst", "Races/Leases", "bob acquired", "Concurrency/OneOfManyAgentsWinsALease", func(b *broken) {
		b.acquire = func(k ms.LeaseKey, agent string, d time.Duration) (ms.PartitionLease, error) {
			if _, err := b.sound.getLease(k); err == nil {
				return b.sound.acquire(k, agent, d)
			}
			return b.seize(k, agent, d)
		}
	}},
	{"GroupAcquireChecksFirst", "Races/GroupLeases", "bob acquired", "Concurrency/OneOfManyAgentsWinsAGroupsLease", func(b *broken) {
		b.acquire = func(k ms.LeaseKey, agent string, d time.Duration) (ms.PartitionLease, error) {
			if _, err := b.sound.getLease(k); err == nil || k.ConsumerGroup == "" {
				return b.sound.acquire(k, agent, d)
			}
			return b.seize(k, agent, d)
		}
	}},
	{"BatchChecksFirst", "Races/LeaseBatches", "bob acquired the free key", "Batch/RacingBatchesGrantEachKeyOnce", func(b *broken) {
		b.batch = func(keys []ms.LeaseKey, agent string, d time.Duration) ([]ms.PartitionLease, error) {
			var got []ms.PartitionLease
			for _, k := range keys {
				if _, err := b.sound.getLease(k); err != nil {
					got = append(got, harness.Known(b.seize(k, agent, d)))
				}
			}
			return got, nil
		}
	}},
	{"ReleaseChecksFirst", "Races/Leases", "bob took over", "Concurrency/LateReleaseNeverEndsTheNextTerm", func(b *broken) {
		b.release = func(l ms.PartitionLease) error {
			if b.stale(l.Fence()) {
				return ms.ErrFenced
			}
			return b.sound.release(b.newest(l.LeaseKey))
		}
	}},
	{"AgentIsCheckedFirst", "Races/Leases", "alice was deregistered", "Concurrency/NoLeaseSurvivesARacingDeregistration", func(b *broken) {
		b.acquire = func(k ms.LeaseKey, agent string, d time.Duration) (ms.PartitionLease, error) {
			if _, err := b.sound.getAgent(agent); err != nil {
				return ms.PartitionLease{}, err
			}
			if l, err := b.sound.acquire(k, agent, d); !errors.Is(err, ms.ErrNotFound) {
				return l, err
			}
			_ = b.sound.register(ms.AgentInfo{ID: agent})
			return b.sound.acquire(k, agent, d)
		}
	}},
	{"CreateChecksFirst", "Races/Topics", "another create came", "Concurrency/OneCreateTopicWinsAndIsNeverSeenHalfMade", func(b *broken) {
		b.createTopic = func(t ms.Topic) (ms.Topic, error) {
			if _, err := b.sound.getTopic(t.Name); err == nil {
				return ms.Topic{}, ms.ErrAlreadyExists
			}
			_, _ = b.sound.createTopic(t)
			return b.sound.getTopic(t.Name)
		}
	}},
	{"CreateWorksInSteps", "Races/Topics", "another handle looked", "Concurrency/OneCreateTopicWinsAndIsNeverSeenHalfMade", func(b *broken) {
		b.createTopic = func(t ms.Topic) (ms.Topic, error) {
			count := t.PartitionCount
			t.PartitionCount = 1
			if _, err := b.sound.createTopic(t); err != nil {
				return ms.Topic{}, err
			}
			return b.sound.updateTopic(t.Name, ms.TopicUpdate{PartitionCount: &count})
		}
	}},
	{"DeleteChecksFirst", "Races/Topics", "another delete came", "Concurrency/OneDeleteTopicWins", func(b *broken) {
		b.deleteTopic = func(name string) error {
			if _, err := b.sound.getTopic(name); err != nil {
				return err
			}
			_ = b.sound.deleteTopic(name)
			return nil
		}
	}},
	{"AddressIsCheckedFirst", "Races/Agents", "bob took the address", "Concurrency/OneAgentWinsAnAddress", func(b *broken) {
		b.register = func(a ms.AgentInfo) error {
			if len(b.rivals(a, ms.AgentFilter{})) > 0 {
				return ms.ErrConflict
			}
			for b.sound.register(a) != nil {
				b.evict(a)
			}
			return nil
		}
	}},
	{"OverlapIsCheckedFirst", "Races/Segments", "an unfenced caller adds segment 25-34", "Concurrency/OneOfOverlappingSegmentsWins", func(b *broken) {
		b.addSegment = func(s ms.SegmentInfo, f ms.Fence) error {
			if next := harness.Known(b.sound.listSegments(s.Topic, s.Partition, s.BaseOffset, 1)); len(next) > 0 && next[0].BaseOffset <= s.EndOffset {
				return b.sound.addSegment(s, f)
			}
			if err := b.sound.addSegment(s, f); !errors.Is(err, ms.ErrConflict) {
				return err
			}
			return nil
		}
	}},
	{"WatermarkIsReadAndThenWritten", "Races/Watermarks", "an unfenced caller raises the watermark to 30", "Concurrency/HighestWatermarkWins", func(b *broken) {
		b.raise = func(topic string, id int32, to int64, f ms.Fence) error {
			key := ms.LeaseKey{Topic: topic, Partition: id}
			highest := max(to, b.notes.get(key))
			err := b.sound.raise(topic, id, to, f)
			b.notes.set(key, highest)
			return err
		}
		b.getPartition = func(topic string, id int32) (ms.Partition, error) {
			got, err := b.sound.getPartition(topic, id)
			got.HighWatermark = b.notes.get(ms.LeaseKey{Topic: topic, Partition: id})
			return got, err
		}
		b.listPartitions = func(topic string) ([]ms.Partition, error) {
			all, err := b.sound.listPartitions(topic)
			for i, p := range all {
				all[i].HighWatermark = b.notes.get(ms.LeaseKey{Topic: topic, Partition: p.ID})
			}
			return all, err
		}
		b.deleteTopic = func(name string) error {
			b.notes.set(ms.LeaseKey{Topic: name}, 0)
			return b.sound.deleteTopic(name)
		}
	}},
	{"TrimCountsFirst", "Races/Segments", "an unfenced caller deletes the segments", "Concurrency/RacingDeletesCountEachSegmentOnce", func(b *broken) {
		b.trim = func(topic string, id int32, before int64, f ms.Fence) (int, error) {
			all := harness.Known(b.sound.listSegments(topic, id, 0, 0))
			return len(harness.Where(all, func(s ms.SegmentInfo) bool { return s.EndOffset < before })), harness.ErrOf(b.sound.trim(topic, id, before, f))
		}
	}},
	{"UpdateRewritesEveryField", "Races/UpdateTopic", "other fields were updated", "UpdateTopic/RacingUpdatesLoseNothing", func(b *broken) {
		b.updateTopic = func(name string, u ms.TopicUpdate) (ms.Topic, error) {
			u.Retention = cmp.Or(u.Retention, new(harness.Known(b.sound.getTopic(name)).Retention))
			return b.sound.updateTopic(name, u)
		}
	}},
	{"CommitOutlivesARacingDelete", "Races/Offsets", "the topic was deleted", "Concurrency/NoWriteSurvivesARacingDeleteTopic", func(b *broken) {
		b.commit = func(o ms.ConsumerOffset, f ms.Fence) error {
			if _, err := b.sound.getTopic(o.Topic); err != nil {
				return err
			}
			if b.sound.commit(o, f) != nil {
				b.notes.set(ms.LeaseKey{Topic: o.Topic}, o.Offset)
			}
			return nil
		}
		b.listOffsets = func(f ms.OffsetFilter) ([]ms.ConsumerOffset, error) {
			got, err := b.sound.listOffsets(f)
			topic := cmp.Or(f.Topic, harness.Orders)
			if orphan := b.notes.get(ms.LeaseKey{Topic: topic}); orphan > 0 {
				got = append(got, ms.ConsumerOffset{Topic: topic, Offset: orphan})
			}
			return got, err
		}
	}},
	{"ReplacingAnAgentLeavesAGap", "Races/Agents", "alice", "Concurrency/ListHoldsAllThatWasThereThroughout", func(b *broken) {
		b.register = func(a ms.AgentInfo) error {
			if a.Address != "" {
				_ = b.sound.deregister(a.ID)
			}
			return b.sound.register(a)
		}
	}},
	{"GuardForgetsTheTopicID", "Races/Offsets", "the topic was deleted and made anew", "", func(b *broken) {
		b.commit = func(o ms.ConsumerOffset, f ms.Fence) error {
			if b.stale(f) {
				return ms.ErrFenced
			}
			if f != ms.Unfenced {
				f.TopicID = harness.Known(b.sound.getTopic(o.Topic)).ID
			}
			return b.sound.commit(o, f)
		}
	}},
	{"GuardIsTheHolder", "Races/Watermarks", "alice released and acquired again", "", func(b *broken) {
		b.raise = func(topic string, id int32, to int64, f ms.Fence) error {
			if read := b.newest(f.LeaseKey); read.Fence() == f {
				if again := b.newest(f.LeaseKey); again.LeaderAgentID == read.LeaderAgentID && again.TopicID == f.TopicID {
					f = again.Fence()
				}
			}
			return b.sound.raise(topic, id, to, f)
		}
	}},
	{"OnlyTheFirstStepOfATrimIsFenced", "Races/Segments", "bob took over", "", func(b *broken) {
		b.trim = func(topic string, id int32, before int64, f ms.Fence) (int, error) {
			first, err := b.sound.trim(topic, id, before/2, f)
			if err != nil {
				return 0, err
			}
			rest, err := b.sound.trim(topic, id, before, ms.Unfenced)
			return first + rest, err
		}
	}},
	{"OnlyTheFirstHundredOfATrimAreFenced", "Races/LongTrim", "bob took over and saw 50", "", func(b *broken) {
		b.trim = func(topic string, id int32, before int64, f ms.Fence) (int, error) {
			first, err := b.sound.trim(topic, id, min(before, 100), f)
			if err != nil || before <= 100 {
				return first, err
			}
			rest, err := b.sound.trim(topic, id, before, ms.Unfenced)
			return first + rest, err
		}
	}},
	{"RenewalIsAConflictForAWrite", "Races/Segments", "alice renewed and released", "", func(b *broken) {
		b.addSegment = func(s ms.SegmentInfo, f ms.Fence) error {
			if read := b.newest(f.LeaseKey); read != b.newest(f.LeaseKey) {
				return ms.ErrFenced
			}
			return b.sound.addSegment(s, f)
		}
	}},
	{"HeartbeatUndoesADeregistration", "Races/Agents", "alice was deregistered", "", func(b *broken) {
		b.register = func(a ms.AgentInfo) error {
			a.StartedAt = cmp.Or(a.StartedAt, harness.Known(b.sound.getAgent(a.ID)).StartedAt)
			return b.sound.register(a)
		}
	}},
	{"EvictionIgnoresAHeartbeat", "Races/Agents", "alice sent a heartbeat", "", func(b *broken) {
		b.register = func(a ms.AgentInfo) error {
			if len(b.rivals(a, ms.AgentFilter{})) == 0 {
				b.evict(a)
			}
			return b.sound.register(a)
		}
	}},
	{"DeregistrationEndsTheNextTerm", "Races/Agents", "bob took over", "", func(b *broken) {
		b.deregister = func(id string) error {
			for _, l := range harness.Known(b.sound.listLeases(ms.LeaseFilter{AgentID: id})) {
				_ = b.sound.release(b.newest(l.LeaseKey))
			}
			return b.sound.deregister(id)
		}
	}},
	{"SweepTakesTheNextTopicsSegments", "Races/Topics", "the topic was made anew and written to", "", func(b *broken) {
		b.deleteTopic = func(name string) error {
			defer func() { _, _ = b.sound.trim(name, 0, math.MaxInt64, ms.Unfenced) }()
			return b.sound.deleteTopic(name)
		}
	}},
	{"WatermarkIsReadAfterTheTopic", "Races/Reads", "the topic was deleted", "", func(b *broken) {
		b.getPartition = func(topic string, id int32) (ms.Partition, error) {
			_, err := b.sound.getTopic(topic)
			return ms.Partition{Topic: topic, ID: id, HighWatermark: harness.Known(b.sound.getPartition(topic, id)).HighWatermark}, err
		}
	}},
	{"ListSkipsAnAgentThatChanges", "Races/Reads", "alice moved", "", func(b *broken) {
		b.listAgents = func(f ms.AgentFilter) ([]ms.AgentInfo, error) {
			all, err := b.sound.listAgents(f)
			return harness.Where(all, func(a ms.AgentInfo) bool { return harness.Known(b.sound.getAgent(a.ID)).Address == a.Address }), err
		}
	}},
}

func (b *broken) stale(f ms.Fence) bool {
	newest := b.newest(f.LeaseKey)
	return f != ms.Unfenced && (newest.TopicID != f.TopicID || newest.Epoch != f.Epoch)
}

// seize is a write without a condition: it takes a lease whoever has it.
func (b *broken) seize(k ms.LeaseKey, agent string, d time.Duration) (ms.PartitionLease, error) {
	for {
		l, err := b.sound.acquire(k, agent, d)
		var held *ms.LeaseHeldError
		if !errors.As(err, &held) {
			return l, err
		}
		_ = b.sound.release(held.Lease)
	}
}
