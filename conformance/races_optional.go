package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/metastore/metastore"
)

// This file has the actions and contests of the optional interfaces, but for those of the log.

func startsSession(agent, session string) action {
	return action{text: agent + " registers with session " + session, do: func(a actor) answer {
		return done(a.RegisterAgent(a.ctx, metastore.AgentInfo{ID: a.cast[agent], Address: a.cast[home], Metadata: beat(session, 1)}))
	}}
}

func beats(agent, session string, sequence int64) action {
	return action{text: fmt.Sprintf("%s sends heartbeat %d of session %s", agent, sequence, session), do: func(a actor) answer {
		return done(a.RenewSession(a.ctx, a.cast[agent], beat(session, sequence)))
	}}
}

// sees reads an agent, for a later expiry.
func sees(agent string) action {
	return action{text: "GetAgent of " + agent, do: func(a actor) answer {
		seen, err := a.GetAgent(a.ctx, a.cast[agent])
		a.seen[agent] = seen
		return answerOf(seen, err)
	}}
}

func expires(agent string) action {
	return action{text: agent + " is expired, as last seen", do: func(a actor) answer { return done(a.ExpireAgent(a.ctx, a.seen[agent])) }}
}

// releasesInBulk names a second term, which was never granted, so that the call cannot be a single release.
func releasesInBulk(agent string, key metastore.LeaseKey) action {
	return action{text: agent + "'s lease of " + leaseName(key) + " is released in bulk", dependent: true, do: func(a actor) answer {
		lease := a.leases[holding{agent, key}]
		other := lease
		other.Partition++
		return done(a.ReleasePartitionLeases(a.ctx, list(lease, other)))
	}}
}

// releasesBoth releases an agent's leadership of the first two partitions in one call.
func releasesBoth(agent string) action {
	return action{
		text: agent + "'s leases of both partitions are released in bulk", dependent: true,
		do: func(a actor) answer {
			return done(a.ReleasePartitionLeases(a.ctx, list(a.leases[holding{agent, leader}], a.leases[holding{agent, leaderOf(1)}])))
		},
		// The terms end one at a time, in either order.
		explain: func(r *replay, got answer) bool {
			first := int32(r.choose(2))
			for _, partition := range list(first, 1-first) {
				if !r.omits(r.unknown) {
					r.yield()
					releases(agent, leaderOf(partition)).do(r.caller)
				}
			}
			return r.unknown || got.err == nil
		},
	}
}

func deletesOffsets() action {
	return action{text: "the group's offsets on the topic are deleted", do: func(a actor) answer {
		return done(a.DeleteConsumerOffsets(a.ctx, a.cast[billing], a.topic()))
	}}
}

func drains(on bool) action {
	return action{text: map[bool]string{true: "carol is drained", false: "carol's drain is removed"}[on], do: func(a actor) answer {
		return done(a.SetDrain(a.ctx, a.cast[carol], on))
	}}
}

func getsDrain() action {
	return action{text: "GetPlacement, for whether carol is drained", do: func(a actor) answer {
		placement, err := a.GetPlacement(a.ctx, new(a.cast[billing]))
		return answerOf(slices.Contains(placement.Drains, a.cast[carol]), err)
	}}
}

// addsRun has one segment, because a longer run need not be one write.
func addsRun(agent string, base, end int64) action {
	return writesAs(agent, leader, fmt.Sprintf("adds a run of %d-%d", base, end), func(a actor, f metastore.Fence) answer {
		return done(a.AddSegments(a.ctx, list(segmentOn(a.key(leader), base, end)), f))
	})
}

// pins removes the pin if name is nobody.
func pins(name string) action {
	return action{text: fmt.Sprintf("the partition is pinned to %q", name), dependent: true, do: func(a actor) answer {
		return done(a.SetPin(a.ctx, a.key(consumer), name))
	}}
}

func listsPins() action {
	return lists("GetPlacement", func(a actor) ([]metastore.Pin, error) {
		placement, err := a.GetPlacement(a.ctx, new(a.cast[billing]))
		return where(placement.Pins, func(p metastore.Pin) bool { return p.Topic == a.topic() }), err
	}, func(p metastore.Pin) string { return leaseName(p.LeaseKey) })
}

func optionalContests() []contest {
	inSession := list(startsSession(alice, "s"), createsTopic(2), acquires(alice, leader, time.Hour), sees(alice))
	expired := against("alice was expired", leaseRecords|addressRecords, expires(alice))
	later := against("a later heartbeat came", 0, beats(alice, "s", 3).after(2*soon))
	anew := against("alice was deregistered, and came back with another session", leaseRecords,
		deregisters(alice), startsSession(alice, "t"), acquires(alice, leaderOf(1), time.Hour))
	rewritten := against("alice registered again with another session", leaseRecords, startsSession(alice, "t"))
	leased, bare := founded(acquires(alice, leader, ttl)), list(createsTopic(2))
	repinned := against("another pin came", 0, pins(bob))
	return []contest{{
		name: "SessionHeartbeat", method: "RenewSession", rule: "a session's heartbeat checks its session and sequence atomically with its write",
		setup: inSession, call: beats(alice, "s", 2).after(soon), touches: aliceRecord,
		rivals: list(expired, later, anew, rewritten), afterLoss: list(later, anew),
	}, {
		name: "Expiry", method: "ExpireAgent", rule: "an expiry checks that the agent is unchanged atomically with its write",
		setup: inSession, call: expires(alice), touches: aliceRecord | leaseRecords, cascades: true, scans: true,
		rivals: list(
			against("a heartbeat came in the same millisecond", 0, beats(alice, "s", 2)), anew, rewritten,
			thenReturning(against("alice acquired", 0, acquires(alice, leaderOf(1), time.Hour)))),
		afterLoss: list(against("alice came back with another session", 0, startsSession(alice, "t"))),
		repeated:  metastore.ErrConflict,
	}, {
		name: "BulkRelease", method: "ReleasePartitionLeases", rule: "a bulk release ends the terms that it names, and no others",
		setup: leased, call: releasesInBulk(alice, leader).after(soon), touches: leaseRecords,
		rivals: list(takeover(leader), remake(leased), rejoining(leader), deletion()), afterLoss: list(takeover(leader)),
	}, {
		name: "BulkReleaseOfALaterKey", method: "ReleasePartitionLeases", rule: "a bulk release checks each of its terms atomically with its write",
		setup: founded(acquires(alice, leader, time.Hour), acquires(alice, leaderOf(1), ttl)), call: releasesBoth(alice).after(soon), touches: leaseRecords,
		rivals: list(takeover(leaderOf(1))),
	}, {
		name: "DeleteConsumerOffsets", method: "DeleteConsumerOffsets",
		setup: list(createsTopic(2), commits(nobody, 10)), call: deletesOffsets(), touches: offsetRecords,
		afterLoss: list(against("another offset was committed", 0, commits(nobody, 20))),
	}, {
		name: "Drain", method: "SetDrain", call: drains(true), touches: drainRecord,
		afterLoss: list(against("the drain was removed", 0, drains(false))),
	}, {
		name: "SegmentRun", method: "AddSegments", rule: "a run's fence and overlaps are checked atomically with its write",
		setup: leased, call: addsRun(alice, 0, 9), touches: segmentRecords,
		rivals: list(takeover(leader), clash(adds(alice, 5, 14)), deletion()), afterLoss: list(takeover(leader)),
	}, {
		name: "Pin", method: "SetPin", rule: "a pin is tied to the topic that it was written for",
		setup: bare, call: pins(alice), touches: pinRecords,
		rivals: list(repinned, deletion(), remake(bare)), afterLoss: list(repinned),
	}}
}
