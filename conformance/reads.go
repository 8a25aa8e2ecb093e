package conformance

import (
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
)

func (h *harness) topic(name string) metastore.Topic {
	h.Helper()
	topic, err := h.b.GetTopic(h.ctx, name)
	h.ok(err, "a created topic is found through every handle")
	return topic
}

func (h *harness) topics() []metastore.Topic {
	h.Helper()
	topics, err := h.b.ListTopics(h.ctx)
	h.ok(err, "listing topics succeeds, even if there are none")
	return topics
}

func (h *harness) partitions(topic string) []metastore.Partition {
	h.Helper()
	partitions, err := h.b.ListPartitions(h.ctx, topic)
	h.ok(err, "a created topic's partitions are listed through every handle")
	return partitions
}

// newPartitions returns what a topic starts with.
func newPartitions(topic string, n int32) []metastore.Partition {
	partitions := make([]metastore.Partition, n)
	for id := range n {
		partitions[id] = metastore.Partition{Topic: topic, ID: id}
	}
	return partitions
}

func (h *harness) watermark(key metastore.LeaseKey) int64 {
	h.Helper()
	p, err := h.b.GetPartition(h.ctx, key.Topic, key.Partition)
	h.ok(err, "a partition below PartitionCount is found through every handle")
	equal(h, metastore.Partition{Topic: key.Topic, ID: key.Partition, HighWatermark: p.HighWatermark}, p, "GetPartition returns the partition asked for")
	return p.HighWatermark
}

func (h *harness) segments(key metastore.LeaseKey) []metastore.SegmentInfo {
	h.Helper()
	return h.segmentsFrom(key, 0, 0)
}

func (h *harness) segmentsFrom(key metastore.LeaseKey, from int64, limit int) []metastore.SegmentInfo {
	h.Helper()
	segments, err := h.b.ListSegments(h.ctx, key.Topic, key.Partition, from, limit)
	h.ok(err, "listing the segments of a partition that exists succeeds, even if there are none")
	return segments
}

func (h *harness) offset(key metastore.LeaseKey) metastore.ConsumerOffset {
	h.Helper()
	offset, err := h.b.GetCommittedOffset(h.ctx, key.ConsumerGroup, key.Topic, key.Partition)
	h.ok(err, "a committed offset is found through every handle")
	return offset
}

func (h *harness) offsets(filter metastore.OffsetFilter) []metastore.ConsumerOffset {
	h.Helper()
	offsets, err := h.b.ListConsumerOffsets(h.ctx, filter)
	h.ok(err, "listing offsets succeeds, even if the filter matches nothing")
	return offsets
}

func (h *harness) agent(id string) metastore.AgentInfo {
	h.Helper()
	agent, err := h.b.GetAgent(h.ctx, id)
	h.ok(err, "a registered agent, live or stale, is found through every handle")
	return agent
}

func (h *harness) agents(filter metastore.AgentFilter) []metastore.AgentInfo {
	h.Helper()
	agents, err := h.b.ListAgents(h.ctx, filter)
	h.ok(err, "listing agents succeeds, even if the filter matches nothing")
	return agents
}

func (h *harness) leases(filter metastore.LeaseFilter) []metastore.PartitionLease {
	h.Helper()
	leases, err := h.b.ListPartitionLeases(h.ctx, filter)
	h.ok(err, "listing leases succeeds, even if the filter matches nothing")
	return leases
}

// live requires that a lease is in force, exactly as given.
func (h *harness) live(want metastore.PartitionLease, rule string) {
	h.Helper()
	got, err := h.b.GetPartitionLease(h.ctx, want.LeaseKey)
	h.ok(err, rule)
	equal(h, want, got, rule)
}

func (h *harness) notLive(key metastore.LeaseKey, rule string) {
	h.Helper()
	h.is(errOf(h.b.GetPartitionLease(h.ctx, key)), metastore.ErrNotFound, rule)
}

// held requires that err refuses an acquire and names the holder's term.
func (h *harness) held(err error, holder metastore.PartitionLease, rule string) {
	h.Helper()
	h.is(err, metastore.ErrConflict, rule)
	var refusal *metastore.LeaseHeldError
	require.ErrorAs(h, err, &refusal, "%s: the error is a *LeaseHeldError", rule)
	equal(h, holder, refusal.Lease, rule+": the error carries the holder's term")
}

// contents is all that belongs to one topic.
type contents struct {
	topic      metastore.Topic
	partitions []metastore.Partition
	segments   []metastore.SegmentInfo
	offsets    []metastore.ConsumerOffset
	leases     []metastore.PartitionLease
}

// contents makes a call per partition, so it suits small topics.
func (h *harness) contents(topic string) contents {
	h.Helper()
	c := contents{
		topic:      h.topic(topic),
		partitions: h.partitions(topic),
		offsets:    h.offsets(metastore.OffsetFilter{Topic: topic}),
		leases:     h.leases(metastore.LeaseFilter{Topic: topic, IncludeEnded: true}),
	}
	for id := range c.topic.PartitionCount {
		c.segments = append(c.segments, h.segments(metastore.LeaseKey{Topic: topic, Partition: id})...)
	}
	return c
}

// holds requires that a topic's contents are as given.
func (h *harness) holds(want contents, rule string) {
	h.Helper()
	got := h.contents(want.topic.Name)
	equal(h, want.topic, got.topic, rule+": the topic")
	equalList(h, want.partitions, got.partitions, rule+": partitions")
	equalList(h, want.segments, got.segments, rule+": segments")
	equalList(h, want.offsets, got.offsets, rule+": offsets")
	equalList(h, want.leases, got.leases, rule+": leases")
}

// pristine requires that a topic holds nothing but new partitions.
func (h *harness) pristine(topic metastore.Topic, rule string) {
	h.Helper()
	h.holds(contents{topic: topic, partitions: newPartitions(topic.Name, topic.PartitionCount)}, rule)
}

// absent requires that every call on a partition is ErrNotFound. alice must be registered.
func (h *harness) absent(topic string, partition int32, rule string) {
	h.Helper()
	key := metastore.LeaseKey{Topic: topic, Partition: partition}
	for _, w := range writes {
		h.is(w.do(h, h.b, w.guard(key), metastore.Unfenced), metastore.ErrNotFound, rule+": "+w.name)
	}
	h.is(errOf(h.b.AcquirePartitionLease(h.ctx, key, alice, ttl)), metastore.ErrNotFound, rule+": AcquirePartitionLease")
	h.is(errOf(h.b.GetPartition(h.ctx, topic, partition)), metastore.ErrNotFound, rule+": GetPartition")
	h.is(errOf(h.b.ListSegments(h.ctx, topic, partition, 0, 0)), metastore.ErrNotFound, rule+": ListSegments")
	h.is(errOf(h.b.GetCommittedOffset(h.ctx, billing, topic, partition)), metastore.ErrNotFound, rule+": GetCommittedOffset")
	h.notLive(key, rule+": GetPartitionLease")
}
