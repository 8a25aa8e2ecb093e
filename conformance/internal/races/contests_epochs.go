package races

import (
	"fmt"
	"time"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/internal/conformance/op"
)

// This file has the actions and contests of RaiseBaseEpoch, and of a topic that is restored under its old ID.
// Their setups give alice the leadership of partition 0, from which the actions take the topic's ID.

func (a *actor) topicID() string { return a.fence(Alice, Leader).TopicID }

func raisesBase(to int64) action {
	return calling(fmt.Sprint("BaseEpoch is raised to ", to), func(a *actor) op.Call {
		return op.Call{Method: "RaiseBaseEpoch", Key: a.key(Leader), Fence: a.fence(Alice, Leader), Number: to}
	})
}

func restoresTopic() action {
	return calling("the topic is restored under its ID, with BaseEpoch 10", func(a *actor) op.Call {
		topic := metastore.Topic{Name: a.topic(), ID: a.topicID(), PartitionCount: 2, BaseEpoch: 10}
		return op.Call{Method: "RestoreTopic", Topic: topic}
	})
}

// baseEpochContests are those of RaiseBaseEpoch.
func baseEpochContests() []Contest {
	const rule = "a grant either is visible when a raise returns, or has an epoch above its base"
	leased, raised := founded(acquires(Alice, Leader, TTL)), List(clash(raisesBase(100)))
	return []Contest{{
		inCase: "BaseEpoch", method: "AcquirePartitionLease", rule: rule, needs: EpochRaiser,
		setup: leased, call: acquires(Bob, Consumer, time.Hour), touches: leaseRecords, rivals: raised,
	}, {
		inCase: "BaseEpoch", method: "AcquirePartitionLease", rule: rule, needs: EpochRaiser,
		setup: leased, call: acquires(Bob, Leader, time.Hour).after(TTL), touches: leaseRecords, rivals: raised,
	}, {
		inCase: "BaseEpoch", method: "AcquirePartitionLeases", rule: rule, needs: EpochRaiser,
		setup: leased, call: acquiresBatch(Bob, time.Hour, Leader, Consumer).after(TTL), touches: leaseRecords,
		rivals: raised,
	}, {
		inCase: "BaseEpoch", method: "RaiseBaseEpoch", rule: "a raise is atomic, and never lowers BaseEpoch",
		setup: leased, call: raisesBase(100), touches: topicRecord,
		rivals: List(clash(raisesBase(200)), deletion(),
			against("the topic was deleted and made anew", 0, deletesTopic(), createsTopic(2))),
	}}
}

// restoredTopicContests are those of a topic that is restored under its old ID.
func restoredTopicContests() []Contest {
	const rule = "nothing of a deleted topic reaches one that is restored under its ID"
	leased := founded(acquires(Alice, Leader, TTL), acquires(Alice, Consumer, TTL))
	restored := List(against("the topic was deleted and restored", 0, deletesTopic(), restoresTopic()))
	refilled := against("the topic was restored and written to", partitionRecords|segmentRecords|offsetRecords|leaseRecords,
		restoresTopic(), raises(Nobody, 10), adds(Nobody, 0, 9), commits(Nobody, 10), acquires(Bob, LeaderOf(1), TTL))
	all := []Contest{
		{method: "CommitOffset", call: commits(Alice, 20), touches: offsetRecords, rivals: restored},
		{method: "AddSegment", call: adds(Alice, 0, 9), touches: segmentRecords, rivals: restored},
		{method: "AcquirePartitionLease", call: acquires(Bob, LeaderOf(1), TTL), touches: leaseRecords, rivals: restored},
		{method: "DeleteTopic", call: deletesTopic(), touches: topicRecord, cascades: true, rivals: List(refilled)},
	}
	for i, c := range all {
		c.inCase, c.rule, c.setup, c.needs = "ReusedTopicID", rule, leased, ReusableTopicIDs
		all[i] = c
	}
	return all
}
