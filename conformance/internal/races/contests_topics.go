package races

import (
	"slices"
	"time"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
)

func topicContests() []Contest {
	const contents = partitionRecords | segmentRecords | offsetRecords | leaseRecords
	fill := List(raises(Nobody, 10), adds(Nobody, 0, 9), commits(Nobody, 10), acquires(Bob, LeaderOf(1), TTL))
	writing := rival{text: "each kind of write came", moves: append(fill, acquires(Bob, Leader, TTL)), touches: contents}
	writing.afterwards = List(listsOffsets(), listsLeases(), createsTopic(2))
	recreating := func(first ...action) rival {
		return against("the topic was made anew and written to", contents,
			slices.Concat(first, List(createsTopic(3)), fill)...)
	}
	retains := func(d time.Duration) action { return updatesTopic(metastore.TopicUpdate{Retention: &d}) }
	grows := func(count int32) action { return updatesTopic(metastore.TopicUpdate{PartitionCount: &count}) }
	configures := updatesTopic(metastore.TopicUpdate{Config: map[string]string{"k": "v"}})
	bare := List(createsTopic(2))
	return []Contest{{
		inCase: "Topics", method: "CreateTopic",
		rule:  "one of racing creates succeeds, and nobody sees a half-made topic",
		setup: List(enrols(Bob)), call: createsTopic(pastOneTransaction), touches: topicRecord | partitionRecords,
		repeated: metastore.ErrAlreadyExists,
		rivals: List(
			against("another handle looked", 0),
			against("another create came, and a write", 0, createsTopic(2), raises(Nobody, 10)),
			against("the topic was deleted and made anew", 0, deletesTopic(), createsTopic(2), raises(Nobody, 10))),
		afterLoss: List(against("the topic was deleted", 0, deletesTopic()),
			against("the watermark was raised", 0, raises(Nobody, 10))),
	}, {
		inCase: "UpdateTopic", method: "UpdateTopic", rule: "an update is atomic, and leaves the other fields alone",
		setup: bare, call: configures, touches: topicRecord,
		rivals: List(against("other fields were updated", 0, retains(time.Hour), grows(3)), deletion(), remake(bare)),
		afterLoss: List(against("the same field was updated", 0,
			updatesTopic(metastore.TopicUpdate{Config: map[string]string{}}))),
	}, {
		inCase: "UpdateTopic", method: "UpdateTopic",
		rule:  "PartitionCount never falls, and each partition is made once",
		setup: bare, call: grows(4), touches: topicRecord | partitionRecords,
		rivals: List(
			against("more were added", 0, grows(5)), against("fewer were added", 0, grows(3)),
			against("other fields were updated", 0, retains(time.Hour), configures),
			against("the watermark was raised", 0, raises(Nobody, 10)), deletion(), remake(bare)),
		afterLoss: List(against("more were added", 0, grows(5))),
	}, {
		inCase: "Topics", method: "DeleteTopic",
		rule:  "deleting a topic takes even what racing calls wrote, and nothing of the next topic",
		setup: founded(acquires(Alice, Leader, TTL)), call: deletesTopic(), touches: topicRecord, cascades: true,
		repeated: metastore.ErrNotFound,
		rivals: List(writing, against("another delete came", 0, deletesTopic()), recreating(),
			recreating(deletesTopic())),
		afterLoss: List(recreating()),
	}}
}
