//go:build unix

package fleet

import (
	"context"
	"time"

	"github.com/metastore/metastore"
)

// remote is a backend that passes each call to the store of another process.
type remote struct{ p *Process }

var (
	_ metastore.TopicUpdater = remote{}
	_ metastore.LeaseBatcher = remote{}
)

func (r remote) CreateTopic(ctx context.Context, topic metastore.Topic) (metastore.Topic, error) {
	return Call[metastore.Topic](ctx, r.p, "CreateTopic", topic)
}

func (r remote) GetTopic(ctx context.Context, name string) (metastore.Topic, error) {
	return Call[metastore.Topic](ctx, r.p, "GetTopic", name)
}

func (r remote) ListTopics(ctx context.Context) ([]metastore.Topic, error) {
	return Call[[]metastore.Topic](ctx, r.p, "ListTopics")
}

func (r remote) UpdateTopic(ctx context.Context, name string, update metastore.TopicUpdate) (metastore.Topic, error) {
	return Call[metastore.Topic](ctx, r.p, "UpdateTopic", name, update)
}

func (r remote) DeleteTopic(ctx context.Context, name string) error {
	return r.p.Do(ctx, "DeleteTopic", name)
}

func (r remote) GetPartition(ctx context.Context, topic string, partition int32) (metastore.Partition, error) {
	return Call[metastore.Partition](ctx, r.p, "GetPartition", topic, partition)
}

func (r remote) ListPartitions(ctx context.Context, topic string) ([]metastore.Partition, error) {
	return Call[[]metastore.Partition](ctx, r.p, "ListPartitions", topic)
}

func (r remote) UpdateHighWatermark(ctx context.Context, topic string, partition int32, offset int64, fence metastore.Fence) error {
	return r.p.Do(ctx, "UpdateHighWatermark", topic, partition, offset, fence)
}

func (r remote) AddSegment(ctx context.Context, segment metastore.SegmentInfo, fence metastore.Fence) error {
	return r.p.Do(ctx, "AddSegment", segment, fence)
}

func (r remote) ListSegments(ctx context.Context, topic string, partition int32, from int64, limit int) ([]metastore.SegmentInfo, error) {
	return Call[[]metastore.SegmentInfo](ctx, r.p, "ListSegments", topic, partition, from, limit)
}

func (r remote) FindSegmentForOffset(ctx context.Context, topic string, partition int32, offset int64) (metastore.SegmentInfo, error) {
	return Call[metastore.SegmentInfo](ctx, r.p, "FindSegmentForOffset", topic, partition, offset)
}

func (r remote) DeleteSegmentsBefore(ctx context.Context, topic string, partition int32, offset int64, fence metastore.Fence) (int, error) {
	return Call[int](ctx, r.p, "DeleteSegmentsBefore", topic, partition, offset, fence)
}

func (r remote) CommitOffset(ctx context.Context, offset metastore.ConsumerOffset, fence metastore.Fence) error {
	return r.p.Do(ctx, "CommitOffset", offset, fence)
}

func (r remote) GetCommittedOffset(ctx context.Context, group, topic string, partition int32) (metastore.ConsumerOffset, error) {
	return Call[metastore.ConsumerOffset](ctx, r.p, "GetCommittedOffset", group, topic, partition)
}

func (r remote) ListConsumerOffsets(ctx context.Context, filter metastore.OffsetFilter) ([]metastore.ConsumerOffset, error) {
	return Call[[]metastore.ConsumerOffset](ctx, r.p, "ListConsumerOffsets", filter)
}

func (r remote) DeleteConsumerGroup(ctx context.Context, group string) error {
	return r.p.Do(ctx, "DeleteConsumerGroup", group)
}

func (r remote) RegisterAgent(ctx context.Context, agent metastore.AgentInfo) error {
	return r.p.Do(ctx, "RegisterAgent", agent)
}

func (r remote) GetAgent(ctx context.Context, id string) (metastore.AgentInfo, error) {
	return Call[metastore.AgentInfo](ctx, r.p, "GetAgent", id)
}

func (r remote) ListAgents(ctx context.Context, filter metastore.AgentFilter) ([]metastore.AgentInfo, error) {
	return Call[[]metastore.AgentInfo](ctx, r.p, "ListAgents", filter)
}

func (r remote) DeregisterAgent(ctx context.Context, id string) error {
	return r.p.Do(ctx, "DeregisterAgent", id)
}

func (r remote) AcquirePartitionLease(ctx context.Context, key metastore.LeaseKey, agentID string, ttl time.Duration) (metastore.PartitionLease, error) {
	return Call[metastore.PartitionLease](ctx, r.p, "AcquirePartitionLease", key, agentID, ttl)
}

func (r remote) AcquirePartitionLeases(ctx context.Context, keys []metastore.LeaseKey, agentID string, ttl time.Duration) ([]metastore.PartitionLease, error) {
	return Call[[]metastore.PartitionLease](ctx, r.p, "AcquirePartitionLeases", keys, agentID, ttl)
}

func (r remote) GetPartitionLease(ctx context.Context, key metastore.LeaseKey) (metastore.PartitionLease, error) {
	return Call[metastore.PartitionLease](ctx, r.p, "GetPartitionLease", key)
}

func (r remote) ReleasePartitionLease(ctx context.Context, lease metastore.PartitionLease) error {
	return r.p.Do(ctx, "ReleasePartitionLease", lease)
}

func (r remote) ListPartitionLeases(ctx context.Context, filter metastore.LeaseFilter) ([]metastore.PartitionLease, error) {
	return Call[[]metastore.PartitionLease](ctx, r.p, "ListPartitionLeases", filter)
}
