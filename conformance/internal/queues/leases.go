package queues

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
)

// leaseCalls says which calls the writers use. A backend has other statements for batches than for single leases.
type leaseCalls int

const (
	single leaseCalls = iota
	batched
)

// acquire is ErrConflict if another agent holds the lease. Each call asks for longer than the last, so that every
// renewal has something to write.
func (calls leaseCalls) acquire(h *Harness, c call, key metastore.LeaseKey, agent string) error {
	ttl := TTL + time.Duration(c.n+1)*Tick
	lease, err := calls.acquireFor(h, c.store, key, agent, ttl)
	if err == nil && lease.LeaderAgentID != agent {
		return fmt.Errorf("%s was given a lease of %q%s", agent, lease.LeaderAgentID, hint)
	}
	return err
}

func (calls leaseCalls) acquireFor(
	h *Harness, s *metastore.Store, key metastore.LeaseKey, agent string, ttl time.Duration,
) (metastore.PartitionLease, error) {
	if calls == single {
		return s.AcquirePartitionLease(h.Ctx, key, agent, ttl)
	}
	got, err := s.AcquirePartitionLeases(h.Ctx, List(key), agent, ttl)
	if len(got) == 0 {
		return metastore.PartitionLease{}, cmp.Or(err, metastore.ErrConflict)
	}
	return got[0], err
}

func (calls leaseCalls) release(h *Harness, c call, lease metastore.PartitionLease) error {
	if calls == single {
		return c.store.ReleasePartitionLease(h.Ctx, lease)
	}
	return c.store.ReleasePartitionLeases(h.Ctx, List(lease))
}

// groupKey returns one of many leases on the one partition.
func groupKey(n int64) metastore.LeaseKey {
	return metastore.LeaseKey{Topic: Orders, ConsumerGroup: "group-" + strconv.FormatInt(n, 10)}
}

// againstTakeover is a round in which Bob takes over, and must keep his lease whatever the writers do.
func againstTakeover(h *Harness, rule string, refusal error, write func(call) error) round {
	var taken metastore.PartitionLease
	return round{
		write:    write,
		refusals: List(refusal, metastore.ErrUnavailable), // The rule holds however late a write applies.
		long:     true,
		rival:    func() { taken = takeOver(h, Leader) },
		judge:    func([]call) { h.Live(taken, rule+hint) },
	}
}

func (calls leaseCalls) releaseAgainstTakeover(h *Harness, _ int64) round {
	lease := newTerm(h, Leader)
	return againstTakeover(h, "alice's release does not end the lease that bob has taken over", metastore.ErrFenced,
		func(c call) error { return calls.release(h, c, lease) })
}

func (calls leaseCalls) renewalAgainstTakeover(h *Harness, _ int64) round {
	newTerm(h, Leader)
	return againstTakeover(h, "alice's renewal does not overwrite the lease that bob has taken over", metastore.ErrConflict,
		func(c call) error { return calls.acquire(h, c, Leader, Alice) })
}

func (calls leaseCalls) renewalAgainstRelease(h *Harness, _ int64) round {
	lease := newTerm(h, Leader)
	return round{
		write: func(c call) error { return calls.acquire(h, c, Leader, Alice) },
		rival: func() { h.Release(lease) },
		judge: func([]call) {
			live := h.Leases(metastore.LeaseFilter{Topic: Orders})
			revived := Where(live, func(l metastore.PartitionLease) bool { return l.Epoch == lease.Epoch })
			EqualList(h, nil, revived, "a released term stays ended, so a later acquire gets the next epoch"+hint)
		},
	}
}

func (calls leaseCalls) renewalAgainstLongerRenewal(h *Harness, _ int64) round {
	newTerm(h, Leader)
	var longest metastore.PartitionLease
	return round{
		write: func(c call) error { return calls.acquire(h, c, Leader, Alice) },
		rival: func() { longest = h.AcquireFor(Leader, Alice, 2*TTL) },
		judge: func([]call) { h.Live(longest, "a renewal never shortens a lease"+hint) },
	}
}

func (calls leaseCalls) firstGrantHasOneWinner(h *Harness, number int64) round {
	return calls.grantHasOneWinner(h, number, groupKey(number), "that was never granted")
}

func (calls leaseCalls) takeoverHasOneWinner(h *Harness, number int64) round {
	expireAll(h)
	return calls.grantHasOneWinner(h, number, Leader, "that is not live")
}

func (calls leaseCalls) grantHasOneWinner(h *Harness, number int64, key metastore.LeaseKey, which string) round {
	if number == 0 {
		for writer := range racers {
			h.Register(Racer(writer))
		}
	}
	rule := "of agents that race for a lease " + which + ", exactly one gets it"
	r := oneWins(h, rule, func(c call) error { return calls.acquire(h, c, key, Racer(c.writer)) })
	if calls == batched { // A batch may leave out a key that a rival has locked, even if that rival then gives up.
		r.judge = func(accepted []call) {
			h.True(len(accepted) <= 1, rule+hint, "%d of %d batches got it", len(accepted), racers)
		}
	}
	return r
}

// acquireMany has an agent acquire a lease for each pair of calls. In even rounds the leases have no record yet, and in
// odd ones they have expired. One call of a pair waits for the other, where the backend locks single leases.
func (calls leaseCalls) acquireMany(h *Harness, number int64, agent string) func(call) error {
	if number%2 == 0 {
		h.DeleteTopic(Orders)
		h.CreateTopic(Orders, 1)
	}
	expireAll(h)
	return func(c call) error { return calls.acquire(h, c, groupKey(c.n/2), agent) }
}

func (calls leaseCalls) grantAgainstDeregistration(h *Harness, number int64) round {
	const rule = "deregistering ends an agent's leases, including those that racing calls acquired" + hint
	agent := Racer(int(number))
	h.Register(agent)
	acquire := calls.acquireMany(h, number, agent)
	var mayYetApply atomic.Bool
	return round{
		write: func(c call) error {
			err := acquire(c)
			if errors.Is(err, metastore.ErrUnavailable) {
				mayYetApply.Store(true)
			}
			return err
		},
		refusals: List(metastore.ErrNotFound, metastore.ErrConflict, metastore.ErrUnavailable),
		rival:    func() { h.Deregister(agent) },
		judge: func([]call) {
			if !mayYetApply.Load() { // A lease that outlived its agent may show only once that is back.
				h.Register(agent)
			}
			EqualList(h, nil, h.Leases(metastore.LeaseFilter{Topic: Orders, AgentID: agent}), rule)
		},
	}
}

func (calls leaseCalls) grantAgainstBaseEpoch(h *Harness, number int64) round {
	write := calls.acquireMany(h, number, Alice)
	topicID, base := h.Topic(Orders).ID, firstOf(number+1)
	var seen []metastore.PartitionLease
	return round{
		write: write,
		rival: func() {
			h.OK(h.A.RaiseBaseEpoch(h.Ctx, Orders, topicID, base), "a topic's base epoch can be raised")
			seen = h.Leases(metastore.LeaseFilter{Topic: Orders})
		},
		judge: func([]call) {
			late := Where(h.Leases(metastore.LeaseFilter{Topic: Orders}), func(l metastore.PartitionLease) bool {
				same := func(s metastore.PartitionLease) bool { return s.LeaseKey == l.LeaseKey && s.Epoch == l.Epoch }
				return l.Epoch <= base && !slices.ContainsFunc(seen, same)
			})
			h.True(len(late) == 0, "a grant is visible when RaiseBaseEpoch returns, or has an epoch above the base"+hint,
				"these leases appeared after the base had been raised to %d: %s", base, Show(late))
		},
	}
}
