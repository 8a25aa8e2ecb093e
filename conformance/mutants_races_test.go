package conformance

import (
	"cmp"
	"errors"
	"time"

	ms "github.com/metastore/metastore"
)

// raceMutants check and then write, with no sleep or yield between the two.
var raceMutants = []mutant{
	{"WatermarkFenceIsCheckedFirst", "Concurrency/NoFencedWriteLandsAfterTheNextGrant", "UpdateHighWatermark ", func(b *broken) {
		b.raise = func(topic string, id int32, to int64, f ms.Fence) error {
			if b.stale(f) {
				return ms.ErrFenced
			}
			f = ms.Unfenced
			return b.sound.raise(topic, id, to, f)
		}
	}},
	{"SegmentFenceIsCheckedFirst", "Concurrency/NoFencedWriteLandsAfterTheNextGrant", "AddSegment ", func(b *broken) {
		b.addSegment = func(s ms.SegmentInfo, f ms.Fence) error {
			if b.stale(f) {
				return ms.ErrFenced
			}
			f = ms.Unfenced
			return b.sound.addSegment(s, f)
		}
	}},
	{"TrimFenceIsCheckedFirst", "Concurrency/NoFencedWriteLandsAfterTheNextGrant", "DeleteSegmentsBefore ", func(b *broken) {
		b.trim = func(topic string, id int32, before int64, f ms.Fence) (int, error) {
			if b.stale(f) {
				return 0, ms.ErrFenced
			}
			f = ms.Unfenced
			return b.sound.trim(topic, id, before, f)
		}
	}},
	{"CommitFenceIsCheckedFirst", "Concurrency/NoFencedWriteLandsAfterTheNextGrant", "CommitOffset ", func(b *broken) {
		b.commit = func(o ms.ConsumerOffset, f ms.Fence) error {
			if b.stale(f) {
				return ms.ErrFenced
			}
			f = ms.Unfenced
			return b.sound.commit(o, f)
		}
	}},
	{"AcquireChecksFirst", "Concurrency/OneOfManyAgentsWinsALease", "exactly one gets it", func(b *broken) {
		b.acquire = func(k ms.LeaseKey, agent string, d time.Duration) (ms.PartitionLease, error) {
			if _, err := b.sound.getLease(k); err == nil {
				return b.sound.acquire(k, agent, d)
			}
			return b.seize(k, agent, d)
		}
	}},
	{"GroupAcquireChecksFirst", "Concurrency/OneOfManyAgentsWinsAGroupsLease", "exactly one gets it", func(b *broken) {
		b.acquire = func(k ms.LeaseKey, agent string, d time.Duration) (ms.PartitionLease, error) {
			if _, err := b.sound.getLease(k); err == nil || k.ConsumerGroup == "" {
				return b.sound.acquire(k, agent, d)
			}
			return b.seize(k, agent, d)
		}
	}},
	{"BatchChecksFirst", "Batch/RacingBatchesGrantEachKeyOnce", "exactly one agent", func(b *broken) {
		b.batch = func(keys []ms.LeaseKey, agent string, d time.Duration) ([]ms.PartitionLease, error) {
			var got []ms.PartitionLease
			for _, k := range keys {
				if _, err := b.sound.getLease(k); err != nil {
					got = append(got, known(b.seize(k, agent, d)))
				}
			}
			return got, nil
		}
	}},
	{"ReleaseChecksFirst", "Concurrency/LateReleaseNeverEndsTheNextTerm", "cannot end a newer term", func(b *broken) {
		b.release = func(l ms.PartitionLease) error {
			if b.stale(l.Fence()) {
				return ms.ErrFenced
			}
			return b.sound.release(b.newest(l.LeaseKey))
		}
	}},
	{"AgentIsCheckedFirst", "Concurrency/NoLeaseSurvivesARacingDeregistration", "racing calls got", func(b *broken) {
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
	{"CreateChecksFirst", "Concurrency/OneCreateTopicWinsAndIsNeverSeenHalfMade", "exactly one succeeds", func(b *broken) {
		b.createTopic = func(t ms.Topic) (ms.Topic, error) {
			if _, err := b.sound.getTopic(t.Name); err == nil {
				return ms.Topic{}, ms.ErrAlreadyExists
			}
			_, _ = b.sound.createTopic(t)
			return b.sound.getTopic(t.Name)
		}
	}},
	{"CreateWorksInSteps", "Concurrency/OneCreateTopicWinsAndIsNeverSeenHalfMade", "half-made", func(b *broken) {
		b.createTopic = func(t ms.Topic) (ms.Topic, error) {
			count := t.PartitionCount
			t.PartitionCount = 1
			if _, err := b.sound.createTopic(t); err != nil {
				return ms.Topic{}, err
			}
			return b.sound.updateTopic(t.Name, ms.TopicUpdate{PartitionCount: &count})
		}
	}},
	{"DeleteChecksFirst", "Concurrency/OneDeleteTopicWins", "exactly one succeeds", func(b *broken) {
		b.deleteTopic = func(name string) error {
			if _, err := b.sound.getTopic(name); err != nil {
				return err
			}
			_ = b.sound.deleteTopic(name)
			return nil
		}
	}},
	{"AddressIsCheckedFirst", "Concurrency/OneAgentWinsAnAddress", "exactly one gets it", func(b *broken) {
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
	{"OverlapIsCheckedFirst", "Concurrency/OneOfOverlappingSegmentsWins", "exactly one is added", func(b *broken) {
		b.addSegment = func(s ms.SegmentInfo, f ms.Fence) error {
			if next := known(b.sound.listSegments(s.Topic, s.Partition, s.BaseOffset, 1)); len(next) > 0 && next[0].BaseOffset <= s.EndOffset {
				return b.sound.addSegment(s, f)
			}
			if err := b.sound.addSegment(s, f); !errors.Is(err, ms.ErrConflict) {
				return err
			}
			return nil
		}
	}},
	{"WatermarkIsReadAndThenWritten", "Concurrency/HighestWatermarkWins", "the highest stays", func(b *broken) {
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
		b.deleteTopic = func(name string) error {
			b.notes.set(ms.LeaseKey{Topic: name}, 0)
			return b.sound.deleteTopic(name)
		}
	}},
	{"TrimCountsFirst", "Concurrency/RacingDeletesCountEachSegmentOnce", "counted by the one call", func(b *broken) {
		b.trim = func(topic string, id int32, before int64, f ms.Fence) (int, error) {
			all := known(b.sound.listSegments(topic, id, 0, 0))
			return len(where(all, func(s ms.SegmentInfo) bool { return s.EndOffset < before })), errOf(b.sound.trim(topic, id, before, f))
		}
	}},
	{"UpdateRewritesEveryField", "UpdateTopic/RacingUpdatesLoseNothing", "different fields all stay", func(b *broken) {
		b.updateTopic = func(name string, u ms.TopicUpdate) (ms.Topic, error) {
			u.Retention = cmp.Or(u.Retention, new(known(b.sound.getTopic(name)).Retention))
			return b.sound.updateTopic(name, u)
		}
	}},
	{"CommitOutlivesARacingDelete", "Concurrency/NoWriteSurvivesARacingDeleteTopic", "racing calls wrote", func(b *broken) {
		key := ms.LeaseKey{Topic: orders}
		b.commit = func(o ms.ConsumerOffset, f ms.Fence) error {
			if _, err := b.sound.getTopic(o.Topic); err != nil {
				return err
			}
			if b.sound.commit(o, f) != nil {
				b.notes.set(key, o.Offset)
			}
			return nil
		}
		b.listOffsets = func(f ms.OffsetFilter) ([]ms.ConsumerOffset, error) {
			got, err := b.sound.listOffsets(f)
			if orphan := b.notes.get(key); orphan > 0 {
				got = append(got, ms.ConsumerOffset{Topic: orders, Offset: orphan})
			}
			return got, err
		}
	}},
	{"ReplacingAnAgentLeavesAGap", "Concurrency/ListHoldsAllThatWasThereThroughout", "that were there throughout", func(b *broken) {
		b.register = func(a ms.AgentInfo) error {
			if a.Address != "" {
				_ = b.sound.deregister(a.ID)
			}
			return b.sound.register(a)
		}
	}},
}

func (b *broken) stale(f ms.Fence) bool { return f != ms.Unfenced && b.newest(f.LeaseKey).Fence() != f }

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
