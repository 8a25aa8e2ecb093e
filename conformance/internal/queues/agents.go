package queues

import (
	"strconv"
	"strings"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
)

// freeAddressHasOneWinner has new agents race in even rounds, and the same ones again in odd rounds.
func freeAddressHasOneWinner(h *Harness, number int64) round {
	address := "node-" + strconv.FormatInt(number, 10)
	first := int(number/2) * racers
	return oneWins(h, "of agents that race for a free address, exactly one gets it",
		func(c call) error { return c.store.RegisterAgent(h.Ctx, AgentAt(Racer(first+c.writer), address)) })
}

// staleAddressHasOneWinner has a stale agent's heartbeats race with two claims that would evict it.
func staleAddressHasOneWinner(h *Harness, number int64) round {
	const rule = "of agents that race for a stale agent's address, that agent included, exactly one gets it"
	h.Advance(metastore.HeartbeatTimeout)
	h.Heartbeat(AgentAt(Alice, Address))
	h.Advance(metastore.HeartbeatTimeout)
	agentOf := func(c call) string {
		if c.writer < 2 {
			return Racer(c.writer)
		}
		return Alice
	}
	// The heartbeats start some round trips before or after the claims, so that each meets the other at every step.
	lead := 3 - number%8
	heavy := map[string]string{"padding": strings.Repeat("x", 16<<10)} // A long write holds its lock for longer.
	return round{
		write: func(c call) error {
			agent, trips := AgentAt(agentOf(c), Address), lead
			if agent.ID == Alice {
				agent.Metadata, trips = heavy, -lead
			}
			for range trips {
				_, err := c.store.GetAgent(h.Ctx, Bob)
				if err != nil {
					return err
				}
			}
			return c.store.RegisterAgent(h.Ctx, agent)
		},
		refusals: List(metastore.ErrConflict),
		judge: func(accepted []call) {
			winners := map[string]bool{}
			for _, c := range accepted {
				winners[agentOf(c)] = true
			}
			h.True(len(winners) == 1, rule+hint, "%d agents were told that they have it", len(winners))
		},
	}
}

func sequenceNeverFalls(h *Harness, number int64) round {
	const session = "only"
	if number == 0 {
		h.Heartbeat(metastore.AgentInfo{ID: Alice, Metadata: Beat(session, 0)})
	}
	renew := func(s *metastore.Store, sequence int64) error {
		return s.RenewSession(h.Ctx, Alice, Beat(session, sequence))
	}
	read := func() int64 {
		stored, _ := metastore.SessionIn(h.Agent(Alice).Metadata)
		return stored.Sequence
	}
	r := neverFalls(h, number, "a session's heartbeat never replaces a later one", renew, read)
	r.refusals = List(metastore.ErrConflict)
	return r
}

// expiryAgainstHeartbeat has the rival expire an agent as it has just seen it, while the writers renew its session.
func expiryAgainstHeartbeat(h *Harness, number int64) round {
	const tries = 3
	session := strconv.FormatInt(number, 10)
	h.Heartbeat(metastore.AgentInfo{ID: Alice, Metadata: Beat(session, 0)})
	var seen metastore.AgentInfo
	expired := false
	return round{
		write:    func(c call) error { return c.store.RenewSession(h.Ctx, Alice, Beat(session, 1+c.n)) },
		refusals: List(metastore.ErrConflict, metastore.ErrNotFound),
		rival: func() {
			for try := 0; try < tries && !expired; try++ {
				seen = h.Agent(Alice)
				err := h.A.ExpireAgent(h.Ctx, seen)
				h.OkOr(err, "ExpireAgent succeeds, or finds a later heartbeat", metastore.ErrConflict)
				expired = err == nil
			}
		},
		judge: func(accepted []call) {
			if !expired {
				h.Agent(Alice)
				return
			}
			last, _ := metastore.SessionIn(seen.Metadata)
			later := Where(accepted, func(c call) bool { return 1+c.n > last.Sequence })
			h.True(len(later) == 0, "ExpireAgent fails if a heartbeat has been stored since the agent was seen"+hint,
				"it succeeded with heartbeat %d, and so did %d later heartbeats", last.Sequence, len(later))
			h.Is(ErrOf(h.B.GetAgent(h.Ctx, Alice)), metastore.ErrNotFound,
				"a session's heartbeat never registers an expired agent"+hint)
		},
	}
}
