package conformance

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
)

var cascadeCases = []testCase{
	{"DeleteTopicTakesAllThatBelongsToIt", deleteTopicTakesAll},
	{"RecreatedTopicStartsEmpty", recreatedTopicIsEmpty},
	{"DeleteTopicSparesItsNeighbours", deleteSparesNeighbours},
	{"DeregisterEndsOnlyTheAgentsLeases", deregisterEndsLeases},
	{"DeregisterSparesLeasesThatOthersTookOver", deregisterSparesSuccessors},
	{"RegisteringAgainRevivesNoLease", registeringRevivesNothing},
	{"DeleteConsumerGroupTakesOffsetsAndLeavesLeases", deleteGroupLeavesLeases},
	{"OnlyAMissingTopicFailsToDelete", deletingWhatIsMissing},
}

func deleteTopicTakesAll(h *harness) {
	h.setUp(2)
	h.fill(orders, 0)
	leading, _ := h.fill(orders, 1)
	h.release(leading)
	h.contents(orders) // so that b has something to remember
	agents := h.agents(everyAgent)
	h.deleteTopic(orders)
	h.is(errOf(h.b.GetTopic(h.ctx, orders)), metastore.ErrNotFound, "a deleted topic is not found")
	h.is(errOf(h.b.ListPartitions(h.ctx, orders)), metastore.ErrNotFound, "a deleted topic has no partitions")
	h.absent(orders, 0, "a deleted topic's partition is not found")
	equalList(h, nil, h.topics(), "a deleted topic is not listed")
	for _, f := range []metastore.OffsetFilter{{}, {Topic: orders}, {ConsumerGroup: billing}} {
		equalList(h, nil, h.offsets(f), "a deleted topic's offsets are gone under every filter")
	}
	for _, f := range []metastore.LeaseFilter{{}, everyLease, {Topic: orders, IncludeEnded: true}, {AgentID: alice}, {ConsumerGroup: new(billing)}} {
		equalList(h, nil, h.leases(f), "a deleted topic's leases are gone under every filter")
	}
	equalList(h, agents, h.agents(everyAgent), "deleting a topic leaves agents alone")
}

func recreatedTopicIsEmpty(h *harness) {
	h.register(alice, bob)
	old := h.create(metastore.Topic{Name: orders, PartitionCount: 3, Retention: time.Hour, Config: map[string]string{"k": "v"}, BaseEpoch: 40})
	h.fill(orders, 0)
	h.fill(orders, 2)
	h.contents(orders) // so that b has something to remember
	h.deleteTopic(orders)
	topic := h.create(metastore.Topic{Name: orders, PartitionCount: 2, ID: old.ID})
	require.NotEqual(h, old.ID, topic.ID, "no topic ID is created twice")
	h.pristine(metastore.Topic{Name: orders, PartitionCount: 2, ID: topic.ID, CreatedAt: start}, "a re-created topic inherits nothing")
	equalList(h, nil, h.offsets(metastore.OffsetFilter{ConsumerGroup: billing}), "a re-created topic inherits no offsets")
	equalList(h, nil, h.leases(metastore.LeaseFilter{AgentID: alice}), "a re-created topic inherits no leases")
	h.absent(orders, 2, "a re-created topic has only its own partitions")
	h.swap()
	equal(h, h.term(topic, leader, bob, 1), h.acquire(leader, bob), "a re-created topic's leases start afresh, under its own ID")
	h.addSegments(segment(5, 6))
	h.raise(leader, 1)
	equal(h, 1, h.watermark(leader), "a re-created topic's watermark starts afresh")
}

func deleteSparesNeighbours(h *harness) {
	// _ and . are wildcards to LIKE and to regular expressions.
	const doomed = "a_b.c"
	h.register(alice)
	h.createTopic(doomed, 1)
	h.fill(doomed, 0)
	var neighbours []contents
	for _, name := range list("a_b.c2", "a_b.c.0", "a_b", "A_B.C", "a-b-c", "a-b.c") {
		h.createTopic(name, 1)
		h.fill(name, 0)
		neighbours = append(neighbours, h.contents(name))
	}
	own := h.contents(doomed)
	equalList(h, list(1, 1, 1, 2), list(len(own.partitions), len(own.segments), len(own.offsets), len(own.leases)),
		"a topic lists only its own partitions, segments, offsets and leases")
	h.deleteTopic(doomed)
	for _, before := range neighbours {
		h.holds(before, "deleting "+doomed+" leaves "+before.topic.Name+" whole")
	}
}

func deregisterEndsLeases(h *harness) {
	topic := h.setUp(2)
	h.createTopic("other", 1)
	h.register("alice2")
	leading, consuming := h.fill(orders, 0)
	elsewhere := h.acquire(metastore.LeaseKey{Topic: "other"}, alice)
	kept := h.acquire(leaderOf(1), "alice2")
	want := h.contents(orders)
	h.deregister(alice)
	h.is(errOf(h.b.GetAgent(h.ctx, alice)), metastore.ErrNotFound, "a deregistered agent is not found")
	for _, lease := range list(leading, consuming, elsewhere) {
		h.notLive(lease.LeaseKey, "deregistering ends the agent's leases, on every topic and group")
	}
	equalList(h, list(kept), h.leases(metastore.LeaseFilter{}), "deregistering ends the agent's leases and no others")
	want.leases = list(ended(leading), kept, ended(consuming))
	h.holds(want, "deregistering keeps epochs, and all that the agent wrote")
	equal(h, h.term(topic, leader, bob, 2), h.acquire(leader, bob), "a deregistered agent's lease is free at once")
}

func deregisterSparesSuccessors(h *harness) {
	h.setUp(1)
	h.createTopic("other", 1)
	other := metastore.LeaseKey{Topic: "other"}
	h.acquire(leader, alice)
	h.acquire(other, alice)
	h.release(h.acquire(consumer, alice))
	h.advance(ttl)
	h.deleteTopic("other")
	h.createTopic("other", 1)
	want := list(h.acquire(leader, bob), h.acquire(consumer, bob), h.acquire(other, bob))
	h.deregister(alice)
	equalList(h, want, h.leases(everyLease), "deregistering a former holder leaves the present one's leases")
}

func registeringRevivesNothing(h *harness) {
	h.setUp(1)
	lease := h.acquire(leader, alice)
	// The clock stands still, so no timestamp tells the two registrations apart.
	h.deregister(alice)
	h.register(alice)
	h.notLive(leader, "an agent that registers again starts without leases")
	equalList(h, nil, h.leases(metastore.LeaseFilter{AgentID: alice}), "an agent that registers again starts without leases")
	equal(h, lease.Epoch+1, h.acquire(leader, bob).Epoch, "a lease ended by deregistration stays free")
}

func deleteGroupLeavesLeases(h *harness) {
	h.setUp(2)
	h.createTopic("other", 1)
	_, consuming := h.fill(orders, 0)
	h.commit(metastore.LeaseKey{Topic: orders, Partition: 1, ConsumerGroup: billing}, 1)
	h.commit(metastore.LeaseKey{Topic: "other", ConsumerGroup: billing}, 2)
	kept := list(h.commit(metastore.LeaseKey{Topic: orders, ConsumerGroup: billing + "2"}, 3))
	want := h.contents(orders)
	h.ok(h.a.DeleteConsumerGroup(h.ctx, billing), "a group can be deleted")
	equalList(h, kept, h.offsets(metastore.OffsetFilter{}), "deleting a group takes its offsets on every topic, and no others")
	want.offsets = kept
	h.holds(want, "deleting a group takes only its offsets")
	h.ok(h.a.CommitOffset(h.ctx, h.offsetAt(consumer, 7), consuming.Fence()), "a deleted group's fence stays good")
	equalList(h, list(h.offsetAt(consumer, 7)), h.offsets(metastore.OffsetFilter{ConsumerGroup: billing}), "a commit starts a deleted group afresh")
}

func deletingWhatIsMissing(h *harness) {
	h.is(h.a.DeleteTopic(h.ctx, orders), metastore.ErrNotFound, "deleting a missing topic is ErrNotFound")
	h.ok(h.a.DeleteConsumerGroup(h.ctx, billing), "deleting a missing group succeeds")
	h.deregister(alice)
	h.setUp(1)
	h.deleteTopic(orders)
	h.is(h.b.DeleteTopic(h.ctx, orders), metastore.ErrNotFound, "deleting a topic twice is ErrNotFound")
	h.deregister(alice)
	h.deregister(alice)
}
