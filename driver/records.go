package driver

import (
	"cmp"
	"fmt"
	"time"

	"github.com/metastore/metastore"
)

// OrNow fills a zero time.
func OrNow(t, now time.Time) time.Time {
	if t.IsZero() {
		return now
	}
	return t
}

// UpdateTopic applies an update to a topic.
func UpdateTopic(topic metastore.Topic, update metastore.TopicUpdate) (metastore.Topic, error) {
	if count := update.PartitionCount; count != nil {
		if *count < topic.PartitionCount {
			return metastore.Topic{}, fmt.Errorf("%w: PartitionCount cannot be lowered from %d to %d", metastore.ErrInvalid, topic.PartitionCount, *count)
		}
		topic.PartitionCount = *count
	}
	if update.Retention != nil {
		topic.Retention = *update.Retention
	}
	if update.Config != nil {
		topic.Config = update.Config
	}
	return topic, nil
}

// Heartbeat returns the record to store for an agent. stored is the zero value at first.
func Heartbeat(agent, stored metastore.AgentInfo, now time.Time) metastore.AgentInfo {
	agent.LastHeartbeat, agent.StartedAt = now, OrNow(agent.StartedAt, OrNow(stored.StartedAt, now))
	return agent
}

// AgentLive reports whether an agent's last heartbeat is recent enough.
func AgentLive(agent metastore.AgentInfo, now time.Time) bool {
	return now.Sub(agent.LastHeartbeat) < metastore.HeartbeatTimeout
}

// AgentMatches reports whether a filter selects an agent.
func AgentMatches(f metastore.AgentFilter, agent metastore.AgentInfo, now time.Time) bool {
	return matches(f.AgentGroup, agent.AgentGroup) && matches(f.AvailabilityZone, agent.AvailabilityZone) &&
		(f.IncludeStale || AgentLive(agent, now))
}

// OffsetMatches reports whether a filter selects an offset.
func OffsetMatches(f metastore.OffsetFilter, o metastore.ConsumerOffset) bool {
	return matches(f.ConsumerGroup, o.ConsumerGroup) && matches(f.Topic, o.Topic) && (f.Partition == nil || *f.Partition == o.Partition)
}

// OffsetKey returns the lease that guards an offset.
func OffsetKey(o metastore.ConsumerOffset) metastore.LeaseKey {
	return metastore.LeaseKey{Topic: o.Topic, Partition: o.Partition, ConsumerGroup: o.ConsumerGroup}
}

// CompareOffsets orders offsets by group, topic and partition.
func CompareOffsets(a, b metastore.ConsumerOffset) int {
	return cmp.Or(cmp.Compare(a.ConsumerGroup, b.ConsumerGroup), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

func matches(want, got string) bool { return want == "" || want == got }
