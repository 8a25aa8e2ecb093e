package races

import (
	"slices"

	. "github.com/metastore/metastore/conformance/internal/harness"
)

func readContests() (all []Contest) {
	// other differs from every setup below, so that a read that mixes two topics shows.
	other := func(more ...action) rival {
		return against("the topic was deleted and made anew", 0,
			slices.Concat(List(deletesTopic(), createsTopic(3)), more)...)
	}
	gone := against("the topic was deleted", 0, deletesTopic())
	handover := against("the lease went to bob, and alice was deregistered", aliceRecord,
		releases(Alice, Leader), acquires(Bob, Leader, TTL), deregisters(Alice))
	moved := against("alice moved", aliceRecord|bobRecord, registers(Alice, Office, "a"))
	leased, raised := founded(acquires(Alice, Leader, TTL)), List(createsTopic(2), raises(Nobody, 10))
	for _, c := range []Contest{
		{method: "GetTopic", setup: raised[:1], call: getsTopic(), rivals: List(other())},
		{method: "ListTopics", setup: raised[:1], call: listsOwnTopics(), scans: true, rivals: List(gone, other())},
		{method: "GetPartition", setup: raised, call: getsPartition(), rivals: List(gone, other(raises(Nobody, 20)))},
		{method: "ListPartitions", setup: raised, call: listsPartitions(), rivals: List(gone, other(raises(Nobody, 20)))},
		{method: "ListSegments", setup: List(createsTopic(2), adds(Nobody, 0, 9), adds(Nobody, 20, 29)),
			call: listsSegments(), rivals: List(
				against("segments came and went", 0, trims(Nobody, 10), adds(Nobody, 10, 19)), other(adds(Nobody, 5, 14)))},
		{method: "ListConsumerOffsets", setup: List(createsTopic(2), commits(Nobody, 10)), call: listsOffsets(), rivals: List(
			against("another offset was committed", 0, commits(Nobody, 20)), other(commits(Nobody, 20)))},
		{method: "GetPartitionLease", setup: leased, call: getsLease(Leader),
			rivals: List(handover, rejoining(Leader), other(acquires(Bob, Leader, TTL)))},
		{method: "ListPartitionLeases", setup: leased, call: listsLeases(),
			rivals: List(handover, rejoining(Leader), other(acquires(Bob, Leader, TTL)))},
		{method: "GetAgent", setup: List(registers(Alice, Home, "")), call: getsAgent(Alice), touches: aliceRecord,
			rivals: List(moved)},
		{method: "ListAgents", setup: List(registers(Alice, Home, ""), enrols(Bob)), call: listsOwnAgents(),
			touches: aliceRecord | bobRecord, scans: true, rivals: List(moved)},
	} {
		c.inCase, c.rule = "Reads", "a read returns what was there at some moment, and a list all that was there throughout"
		all = append(all, c)
	}
	return all
}
