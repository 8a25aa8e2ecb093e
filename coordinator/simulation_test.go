package coordinator_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator"
)

var seeds = flag.Uint64("seeds", 20, "how many simulations to run")

// TestSimulation plays seeded episodes against a group. Calm ones start from a settled group and
// must meet exact bounds; a storm mixes everything, and must stay safe and then settle.
func TestSimulation(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			inWorld(t, func(w *world) { (&simulation{world: w, r: rand.New(rand.NewPCG(seed, 0)), mixed: seed%3 == 2}).play() })
		})
	}
}

type simulation struct {
	*world
	r     *rand.Rand
	mixed bool // members name different topics, so only balance among equals is promised
}

var simulatedTopics = []string{"a", "b", "c"}

func (s *simulation) play() {
	for _, name := range simulatedTopics {
		s.topic(name, 1+s.r.IntN(8))
	}
	for range 1 + s.r.IntN(4) {
		s.newcomer()
	}
	s.await(3*poll, "from cold")
	episodes := []func(){s.aJoin, s.aLeave, s.aCrash, s.aShortOutage, s.aStuckHandler, s.aTopicChange, s.anEviction, s.aStorm, s.aStorm}
	for range 8 {
		s.locked(func() { s.stopTime, s.refused = time.Duration(s.r.IntN(3))*drain*2/5, 0 })
		s.run(s.upTo(poll))
		episodes[s.r.IntN(len(episodes))]()
		s.requireSettled()
	}
}

func (s *simulation) upTo(d time.Duration) time.Duration { return time.Duration(s.r.Int64N(int64(d))) }

func (s *simulation) anyNode() (*node, int) {
	i := s.r.IntN(len(s.nodes))
	return s.nodes[i], s.shares()[i]
}

func (s *simulation) newcomer() *node {
	topics := simulatedTopics
	if s.mixed {
		from := s.r.IntN(len(topics))
		topics = topics[from : from+1+s.r.IntN(len(topics)-from)]
	}
	return s.join(topics...)
}

// await requires balance by a deadline.
func (s *simulation) await(deadline time.Duration, when string) {
	s.t.Helper()
	if s.mixed { // a leave or a crash can then make the others hand over too
		deadline += poll + min(s.stopTime, drain)
	}
	s.run(deadline)
	s.requireBalanced(when)
}

func (s *simulation) requireSettled() {
	lists := func() (total int64) {
		for _, n := range s.nodes {
			total += n.link.counter("ListLeases").Load()
		}
		return total
	}
	s.run(2 * poll)
	before := lists()
	s.requireUndisturbed("a settled group changes nothing", func() { s.run(ttl) })
	require.Equal(s.t, before, lists(), "a settled member does not list its topics' leases")
}

func (s *simulation) aJoin() {
	starts, ends := s.churn(func() {
		s.newcomer()
		s.await(3*poll+s.stopTime, "after a join")
	})
	require.Zero(s.t, s.refused, "a last commit lands")
	require.Zero(s.t, ends[coordinator.ErrLeaseLost])
	if shares := s.shares(); !s.mixed {
		require.Equal(s.t, slices.Min(shares), starts, "a join moves just the newcomer's share")
		require.Equal(s.t, starts, ends[coordinator.ErrRebalanced], "and interrupts nothing else")
	}
}

func (s *simulation) aLeave() {
	if len(s.nodes) > 1 {
		n, share := s.anyNode()
		s.requireOnlyItsShareMoves(share, coordinator.ErrStopping, func() {
			s.leave(n)
			s.await(2*poll+s.stopTime, "after a leave")
		})
		require.Zero(s.t, s.refused, "a last commit lands")
		require.NoError(s.t, <-n.result)
	}
}

func (s *simulation) aCrash() {
	if len(s.nodes) > 1 {
		n, share := s.anyNode()
		s.requireOnlyItsShareMoves(share, coordinator.ErrLeaseLost, func() {
			s.crash(n)
			s.await(ttl+2*poll, "after a crash")
		})
	}
}

func (s *simulation) requireOnlyItsShareMoves(share int, cause error, change func()) {
	starts, ends := s.churn(change)
	require.Equal(s.t, share, ends[cause])
	if delete(ends, cause); !s.mixed {
		require.Equal(s.t, share, starts)
		require.Empty(s.t, ends, "the others' handlers run on")
	}
}

func (s *simulation) aShortOutage() {
	s.run(s.upTo(ttl / 2))
	s.requireUndisturbed("an outage of under a quarter of the TTL", func() {
		kind := []fault{refusing, hanging, lostReply}[s.r.IntN(3)]
		for _, n := range s.nodes {
			n.link.set(kind)
		}
		s.run(ttl/4 - time.Millisecond)
		s.heal()
		s.run(ttl)
	})
}

func (s *simulation) heal() {
	for _, n := range s.nodes {
		n.link.set(healthy)
	}
}

func (s *simulation) aStuckHandler() {
	s.locked(func() { s.stopTime = 5 * ttl })
	s.newcomer()
	s.await(3*poll+drain, "after handlers ignored their contexts")
}

func (s *simulation) aTopicChange() {
	s.changeTopic()
	s.await(2*(3*poll+s.stopTime), "after a topic changed") // a vanished topic's handlers end, then others move
}

func (s *simulation) changeTopic() {
	name := simulatedTopics[s.r.IntN(len(simulatedTopics))]
	topic, err := s.store.GetTopic(s.t.Context(), name)
	switch choice := s.r.IntN(3); {
	case err != nil:
		s.topic(name, 1+s.r.IntN(8))
	case choice == 0:
		_, err = s.store.UpdateTopic(s.t.Context(), name, metastore.TopicUpdate{PartitionCount: new(topic.PartitionCount + 1 + s.r.Int32N(4))})
		require.NoError(s.t, err)
	default:
		require.NoError(s.t, s.store.DeleteTopic(s.t.Context(), name))
		if choice == 1 {
			s.topic(name, 1+s.r.IntN(8))
		}
	}
}

func (s *simulation) anEviction() {
	n, share := s.anyNode()
	n.evicted.Store(true)
	_, ends := s.churn(func() {
		require.NoError(s.t, s.store.DeregisterAgent(s.t.Context(), n.AgentID()))
		s.run(poll)
	})
	require.Equal(s.t, share, ends[coordinator.ErrLeaseLost], "a member that is deregistered ends its handlers")
	n.evicted.Store(false)
	s.await(2*(3*poll+s.stopTime), "after an eviction")
}

func (s *simulation) aStorm() {
	for range 12 {
		switch n, _ := s.anyNode(); s.r.IntN(8) {
		case 0:
			s.newcomer()
		case 1:
			if len(s.nodes) > 1 {
				[]func(*node){s.leave, s.crash}[s.r.IntN(2)](n)
			}
		case 2:
			s.changeTopic()
		case 3:
			s.heal()
		default:
			n.link.set(fault(s.r.Int32N(int32(faultKinds))))
		}
		s.run(s.upTo(ttl / 2))
	}
	s.heal()
	// Time for a late write to land, for what it registered or acquired to expire, and for a hand-over.
	s.await(3*ttl+2*(3*poll+drain), "after a storm")
}
