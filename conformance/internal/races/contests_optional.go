package races

import (
	"fmt"
	"time"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/internal/conformance/op"
)

// This file has the actions and contests of the optional interfaces, but for those of the log.

func startsSession(agent, session string) action {
	return calling(agent+" registers with session "+session, func(a *actor) op.Call {
		info := metastore.AgentInfo{ID: a.names[agent], Address: a.names[Home], Metadata: Beat(session, 1)}
		return op.Call{Method: "RegisterAgent", Info: info}
	})
}

func beats(agent, session string, sequence int64) action {
	return calling(fmt.Sprintf("%s sends heartbeat %d of session %s", agent, sequence, session), func(a *actor) op.Call {
		info := metastore.AgentInfo{Metadata: Beat(session, sequence)}
		return op.Call{Method: "RenewSession", Agent: a.names[agent], Info: info}
	})
}

// sees reads an agent, for a later expiry.
func sees(agent string) action {
	return action{text: "GetAgent of " + agent, do: func(a *actor) op.Result {
		got := getsAgent(agent).do(a)
		if got.Err == nil {
			a.seen = got.Agents[0]
		}
		return got
	}}
}

func expires(agent string) action {
	return calling(agent+" is expired, as last seen", func(a *actor) op.Call {
		return op.Call{Method: "ExpireAgent", Info: a.seen}
	})
}

// releasesInBulk names a second term, which was never granted, so that the call cannot be a single release.
func releasesInBulk(agent string, key metastore.LeaseKey) action {
	return onContents(agent+"'s lease of "+leaseName(key)+" is released in bulk", func(a *actor) op.Call {
		other := a.release(agent, key)
		other.Fence.Partition++
		return op.Batch("ReleasePartitionLeases", a.release(agent, key), other)
	})
}

// releasesBoth releases an agent's leadership of the first two partitions in one call.
func releasesBoth(agent string) action {
	return onContents(agent+"'s leases of both partitions are released in bulk", func(a *actor) op.Call {
		return op.Batch("ReleasePartitionLeases", a.release(agent, Leader), a.release(agent, LeaderOf(1)))
	})
}

func deletesOffsets() action {
	return onKey("the group's offsets on the topic are deleted", op.Call{Method: "DeleteConsumerOffsets", Key: Consumer})
}

func drains(on bool) action {
	return calling(map[bool]string{true: "carol is drained", false: "carol's drain is removed"}[on],
		func(a *actor) op.Call {
			return op.Call{Method: "SetDrain", Agent: a.names[Carol], Drained: on}
		})
}

// addsRun has one segment, because a longer run need not be one write.
func addsRun(agent string, base, end int64) action {
	return writesAs(agent, Leader, fmt.Sprintf("adds a run of %d-%d", base, end), func(key metastore.LeaseKey) op.Call {
		return op.Call{Method: "AddSegments", Segments: List(SegmentOn(key, base, end))}
	})
}

// pins removes the pin if name is nobody.
func pins(name string) action {
	return onContents(fmt.Sprintf("the partition is pinned to %q", name), func(a *actor) op.Call {
		return op.Call{Method: "SetPin", Key: a.key(Consumer), Agent: name}
	})
}

// optionalContests are those of sessions, bulk writes and placement.
func optionalContests() []Contest {
	inSession := List(startsSession(Alice, "s"), createsTopic(2), acquires(Alice, Leader, time.Hour), sees(Alice))
	expired := against("alice was expired", leaseRecords|addressRecords, expires(Alice))
	later := against("a later heartbeat came", 0, beats(Alice, "s", 3).after(2*soon))
	anew := against("alice was deregistered, and came back with another session", leaseRecords,
		deregisters(Alice), startsSession(Alice, "t"), acquires(Alice, LeaderOf(1), time.Hour))
	rewritten := against("alice registered again with another session", leaseRecords, startsSession(Alice, "t"))
	leased, bare := founded(acquires(Alice, Leader, TTL)), List(createsTopic(2))
	repinned := against("another pin came", 0, pins(Bob))
	return []Contest{{
		inCase: "Sessions", method: "RenewSession",
		rule:  "a session's heartbeat checks its session and sequence atomically with its write",
		setup: inSession, call: beats(Alice, "s", 2).after(soon), touches: aliceRecord,
		rivals: List(expired, later, anew, rewritten), afterLoss: List(later, anew),
	}, {
		inCase: "Sessions", method: "ExpireAgent",
		rule:  "an expiry checks that the agent is unchanged atomically with its write",
		setup: inSession, call: expires(Alice), touches: aliceRecord | leaseRecords, cascades: true, scans: true,
		rivals: List(
			against("a heartbeat came in the same millisecond", 0, beats(Alice, "s", 2)), anew, rewritten,
			thenReturning(against("alice acquired", 0, acquires(Alice, LeaderOf(1), time.Hour)))),
		afterLoss: List(against("alice came back with another session", 0, startsSession(Alice, "t"))),
		repeated:  metastore.ErrConflict,
	}, {
		inCase: "LeaseBatches", method: "ReleasePartitionLeases",
		rule:  "a bulk release ends the terms that it names, and no others",
		setup: leased, call: releasesInBulk(Alice, Leader).after(soon), touches: leaseRecords,
		rivals: List(takeover(Leader), remake(leased), rejoining(Leader), deletion()), afterLoss: List(takeover(Leader)),
	}, {
		inCase: "LeaseBatches", method: "ReleasePartitionLeases",
		rule:  "a bulk release checks each of its terms atomically with its write",
		setup: founded(acquires(Alice, Leader, time.Hour), acquires(Alice, LeaderOf(1), TTL)),
		call:  releasesBoth(Alice).after(soon), touches: leaseRecords,
		rivals: List(takeover(LeaderOf(1))),
	}, {
		inCase: "DeleteOffsets", method: "DeleteConsumerOffsets",
		setup: List(createsTopic(2), commits(Nobody, 10)), call: deletesOffsets(), touches: offsetRecords,
		afterLoss: List(against("another offset was committed", 0, commits(Nobody, 20))),
	}, {
		inCase: "Placement", method: "SetDrain", call: drains(true), touches: drainRecord,
		afterLoss: List(against("the drain was removed", 0, drains(false))),
	}, {
		inCase: "Segments", method: "AddSegments", rule: "a run's fence and overlaps are checked atomically with its write",
		setup: leased, call: addsRun(Alice, 0, 9), touches: segmentRecords,
		rivals: List(takeover(Leader), clash(adds(Alice, 5, 14)), deletion()), afterLoss: List(takeover(Leader)),
	}, {
		inCase: "Placement", method: "SetPin", rule: "a pin is tied to the topic that it was written for",
		setup: bare, call: pins(Alice), touches: pinRecords,
		rivals: List(repinned, deletion(), remake(bare)), afterLoss: List(repinned),
	}}
}
