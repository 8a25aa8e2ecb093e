package races

import (
	"fmt"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/internal/conformance/op"
)

// This file has the actions and contests of LogKeeper.

func appends(agent string, base, end int64) action {
	return writesAs(agent, Leader, fmt.Sprintf("appends segment %d-%d", base, end), func(key metastore.LeaseKey) op.Call {
		return op.Call{Method: "AppendSegment", Segment: SegmentOn(key, base, end)}
	})
}

func merging(old []metastore.SegmentInfo) op.Call {
	return op.Call{Method: "ReplaceSegments", Segments: old, Segment: MergerOf(old)}
}

// merges replaces n neighbours.
func merges(agent string, base int64, n int) action {
	text := fmt.Sprintf("replaces the segments of %d-%d", base, base+int64(n)*10-1)
	return writesAs(agent, Leader, text, func(key metastore.LeaseKey) op.Call { return merging(Neighbours(key, base, n)) })
}

// mergesAgain replaces what merges has made, and the segment after it.
func mergesAgain(agent string, base int64, n int) action {
	return writesAs(agent, Leader, "merges the merged segment with the next", func(key metastore.LeaseKey) op.Call {
		all := Neighbours(key, base, n+1)
		return merging(List(MergerOf(all[:n]), all[n]))
	})
}

// tails reads the watermark, and then the segment just below it.
func tails() action {
	return action{text: "GetPartition, and FindSegmentForOffset just below its watermark", do: func(a *actor) op.Result {
		got := getsPartition().do(a)
		if got.Err != nil {
			return got
		}
		return findsSegment(got.Partitions[0].HighWatermark - 1).do(a)
	}}
}

// clash is a rival that its first move describes.
func clash(moves ...action) rival { return against(moves[0].text, 0, moves...) }

// logOf is a setup of n appended neighbours, which alice appends under a lease and nobody without.
func logOf(by string, n int) []action {
	setup := List(createsTopic(2))
	if by != Nobody {
		setup = founded(acquires(by, Leader, TTL))
	}
	for _, s := range Neighbours(Leader, 0, n) {
		setup = append(setup, appends(by, s.BaseOffset, s.EndOffset))
	}
	return setup
}

func logContests() []Contest {
	const (
		appendRule  = "an append checks its fence, stores its segment and raises the watermark as one write"
		replaceRule = "a replace checks its fence and its old segments, and swaps them, as one write"
		trimRule    = "each step of a trim takes whole segments as they are then, and raises the start offset with them"
		readRule    = "every offset that could be found still can, and one list shows no gap or overlap"
		appended    = partitionRecords | segmentRecords
		trimmed     = segmentRecords | startRecord
	)
	looked := against("another handle looked", 0, listsSegments())
	// The same append leaves the held one nothing to do, and the merge then leaves it no room.
	overtaken := against("the same segment was appended, and merged", 0, appends(Nobody, 10, 19), merges(Nobody, 0, 2))
	all := []Contest{{
		inCase: "LogAppends", method: "AppendSegment", rule: appendRule,
		setup: logOf(Alice, 2), call: appends(Alice, 20, 29), touches: appended,
		rivals: List(takeover(Leader), looked, remake(logOf(Alice, 2)), clash(appends(Alice, 20, 24)),
			clash(raises(Alice, 50)), clash(merges(Alice, 0, 2))),
		afterLoss: List(clash(trims(Alice, 30)), takeover(Leader)),
	}, {
		inCase: "LogAppends", method: "AppendSegment", rule: appendRule,
		setup: logOf(Nobody, 1), call: appends(Nobody, 10, 19), touches: appended,
		rivals: List(overtaken, clash(appends(Nobody, 20, 29)),
			against("the log was trimmed", startRecord, trims(Nobody, 20)), deletion()),
		afterLoss: List(clash(merges(Nobody, 0, 2))),
	}, {
		// The first append to a partition.
		inCase: "LogAppends", method: "AppendSegment", rule: appendRule,
		setup: logOf(Alice, 0), call: appends(Alice, 0, 9), touches: appended,
		rivals: List(takeover(Leader), clash(adds(Alice, 5, 14)), clash(raises(Alice, 5)), deletion()),
	}, {
		// Once the rival's segment is trimmed, only the watermark shows that its offsets were used.
		inCase: "LogAppends", method: "AppendSegment",
		rule:  "an append checks the watermark atomically with its write",
		setup: logOf(Nobody, 1), call: appends(Nobody, 10, 19), touches: appended,
		rivals: List(clash(raises(Nobody, 15)), clash(appends(Nobody, 10, 14), trims(Nobody, 15))),
	}, {
		// An append of a segment that is stored already.
		inCase: "LogAppends", method: "AppendSegment", rule: appendRule,
		setup: append(logOf(Alice, 0), adds(Alice, 0, 9)), call: appends(Alice, 0, 9), touches: appended,
		rivals: List(takeover(Leader), clash(trims(Alice, 10)), clash(merges(Alice, 0, 1))),
	}, {
		inCase: "LogAppends", method: "AddSegment", rule: "AddSegment is atomic",
		setup: logOf(Nobody, 1), call: adds(Nobody, 10, 19), touches: segmentRecords,
		rivals: List(overtaken, against("an overlapping segment was appended", partitionRecords, appends(Nobody, 10, 24))),
	}, {
		inCase: "LogCompaction", method: "ReplaceSegments", rule: replaceRule,
		setup: logOf(Alice, 2), call: merges(Alice, 0, 2), touches: segmentRecords,
		rivals: List(takeover(Leader), looked, remake(logOf(Alice, 2)), clash(merges(Alice, 0, 2)),
			clash(merges(Alice, 10, 1)),
			against("the next segment was appended", partitionRecords, appends(Alice, 20, 29))),
		afterLoss: List(clash(trims(Alice, 20)), takeover(Leader)),
	}, {
		inCase: "LogCompaction", method: "ReplaceSegments", rule: replaceRule,
		setup: logOf(Nobody, 3), call: merges(Nobody, 0, 2), touches: segmentRecords,
		rivals: List(clash(merges(Nobody, 10, 2)), clash(merges(Nobody, 0, 1)),
			against("the first old segment was trimmed", startRecord, trims(Nobody, 10)), deletion(),
			against("the topic was made anew with other segments", 0, deletesTopic(), createsTopic(2),
				adds(Nobody, 1, 9), adds(Nobody, 10, 19), adds(Nobody, 20, 29))),
		afterLoss: List(clash(mergesAgain(Nobody, 0, 2))),
	}, {
		inCase: "LogCompaction", method: "DeleteSegmentsBefore", rule: trimRule,
		setup: logOf(Alice, 2), call: trims(Alice, TrimmedTo), touches: trimmed,
		rivals: List(takeover(Leader), remake(logOf(Alice, 2)), clash(merges(Alice, 0, 2)),
			against("the next segment was appended", partitionRecords, appends(Alice, 20, 29))),
		afterLoss: List(takeover(Leader)),
	}, {
		inCase: "LogCompaction", method: "DeleteSegmentsBefore", rule: trimRule,
		setup: logOf(Nobody, 3), call: trims(Nobody, TrimmedTo), touches: trimmed,
		rivals: List(clash(merges(Nobody, 10, 2)), clash(merges(Nobody, 0, 3)), clash(trims(Nobody, 30)), deletion()),
	}, {
		inCase: "LogReads", method: "ListSegments", rule: readRule,
		setup: logOf(Nobody, 3), call: listsSegments(),
		rivals: List(clash(merges(Nobody, 0, 2)), clash(merges(Nobody, 10, 2)),
			clash(appends(Nobody, 30, 39), merges(Nobody, 20, 2))),
	}, {
		inCase: "LogReads", method: "FindSegmentForOffset", rule: readRule,
		setup: logOf(Nobody, 3), call: findsSegment(15),
		rivals: List(clash(merges(Nobody, 0, 2)), clash(merges(Nobody, 10, 2))),
	}, {
		inCase: "LogReads", method: "GetPartition and FindSegmentForOffset",
		rule:  "whoever has seen a watermark finds its segment",
		setup: logOf(Nobody, 1), call: tails(), touches: segmentRecords,
		rivals: List(clash(appends(Nobody, 10, 19)), clash(appends(Nobody, 10, 19), merges(Nobody, 0, 2))),
	}, {
		inCase: "LogReads", method: "StartOffset", rule: "a start offset never falls, and goes with its topic",
		setup: append(logOf(Nobody, 2), trims(Nobody, 10)), call: getsStartOffset(),
		rivals: List(clash(trims(Nobody, 20)), clash(deletesTopic())),
	}}
	for i := range all {
		all[i].needs = LogKeeper
	}
	return all
}
