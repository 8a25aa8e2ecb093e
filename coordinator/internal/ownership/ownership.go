// Package ownership decides what a member does with its leases and handlers: which to claim, renew
// and release, and when a handler starts, stops and must have ended. It does no I/O.
//
// Two rules keep one handler on a partition, whatever order replies come in. A handler runs only
// until a deadline that is timed from when its lease's last successful acquire was sent. And no
// handler starts on a term whose release has ever been asked for, nor is a running handler's term released.
package ownership

import (
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/schedule"
)

// Unit is what one handler works on: a partition, or partition n of each co-partitioned topic. Its
// fences have no epochs, and are in order of topic.
type Unit []metastore.Fence

// Cause is why a handler's contexts end.
type Cause int

// The causes.
const (
	Rebalanced Cause = iota + 1
	LeaseLost
	Stopping
)

// RunID identifies a handler's work on one term of a unit.
type RunID int64

// Step is what the shell is to do with a run.
type Step int

// The steps, in the order in which they can come.
const (
	// Start makes the run's contexts and calls the handler.
	Start Step = iota + 1
	// Restart calls the handler again.
	Restart
	// Stop ends the handler's context. The leases are still held.
	Stop
	// Lose ends both contexts.
	Lose
	// Finish ends both contexts and forgets the run, whose handler has returned.
	Finish
	// Abandon is Finish for a handler that did not return in time.
	Abandon
)

// Change is one step of one run.
type Change struct {
	Run    RunID
	Step   Step
	Cause  Cause
	Leases []metastore.PartitionLease
}

// holding is a unit that the member has, or is trying to get.
type holding struct {
	unit Unit
	// terms are in step with the unit. One that is lacking has epoch 0.
	terms []term
	// claiming is set while a claim is under way. The next may go at claimAt.
	claiming           bool
	claimAt, claimedAt time.Time
	removed            bool

	run    RunID // 0 until it has all its terms
	active bool  // the handler has been called and has not returned
	cause  Cause // 0 until the handler is told to stop
	lost   bool
	// restartAt is when a handler that ended early is called again, and drainBy when one that was told
	// to stop is given up on.
	startedAt, restartAt, drainBy time.Time
	restartDelay                  time.Duration
	lastError                     error
	yieldedAt                     time.Time // zero unless it waits to hear whether another will have the unit
}

type term struct {
	metastore.PartitionLease
	// renewed is when the last successful acquire was sent.
	renewed time.Time
	// renewAt is when the next renewal is due, and renewals how many are under way.
	renewAt  time.Time
	renewals int
}

// Set is all that a member owns.
type Set struct {
	schedule.Timings
	// Cap bounds the units that it has at once, unless it is 0.
	Cap int

	holdings []*holding // in the order in which they were made
	byKey    map[metastore.LeaseKey]*holding
	byRun    map[RunID]*holding
	lastRun  RunID
	// waiting are the units of the target that have no holding yet, because one of their keys is in a
	// holding that is still draining.
	waiting []Unit
	// resuming are the keys that the member lost and means to take again.
	resuming   map[metastore.LeaseKey]bool
	exclusions map[metastore.LeaseKey]exclusion
	claims     int // under way
	renewals   []*Batch
	releases   releases
	// safeUntil is no later than the first time at which a term runs out.
	safeUntil time.Time

	changes []Change
	// Changed is set when what the member should announce has changed, and Replan when it needs a new
	// target. The caller clears them.
	Changed, Replan bool
}

// NewSet returns an empty set.
func NewSet(timings schedule.Timings, limit int) *Set {
	return &Set{
		Timings: timings, Cap: limit, byKey: map[metastore.LeaseKey]*holding{}, byRun: map[RunID]*holding{},
		resuming: map[metastore.LeaseKey]bool{}, exclusions: map[metastore.LeaseKey]exclusion{}, releases: newReleases(),
	}
}

// TakeChanges returns the steps that the shell has yet to take.
func (s *Set) TakeChanges() (changes []Change) {
	changes, s.changes = s.changes, nil
	return changes
}

func (s *Set) emit(h *holding, step Step) {
	s.changes = append(s.changes, Change{Run: h.run, Step: step, Cause: h.cause, Leases: h.leases()})
}

func (h *holding) leases() []metastore.PartitionLease {
	leases := make([]metastore.PartitionLease, len(h.terms))
	for i, t := range h.terms {
		leases[i] = t.PartitionLease
	}
	return leases
}

func (h *holding) term(key metastore.LeaseKey) (t *term, topicID string) {
	i := slices.IndexFunc(h.unit, func(f metastore.Fence) bool { return f.LeaseKey == key })
	return &h.terms[i], h.unit[i].TopicID
}

// working reports whether the holding has a run that has not been told to stop.
func (h *holding) working() bool { return h.run != 0 && h.cause == 0 }

// SetTarget takes the units that the member should own, by a plan of what it announced at asOf. It
// stops the others, unless keep is set, and counts those handlers.
func (s *Set) SetTarget(now time.Time, target []Unit, asOf time.Time, keep bool) (stopped int) {
	wanted, resuming := map[*holding]bool{}, map[metastore.LeaseKey]bool{}
	s.waiting = nil
	for _, unit := range target {
		if h := s.byKey[unit[0].LeaseKey]; h != nil && h.cause == 0 && slices.Equal(h.unit, unit) {
			wanted[h] = true
		} else {
			s.waiting = append(s.waiting, unit)
		}
		for _, f := range unit {
			if s.resuming[f.LeaseKey] {
				resuming[f.LeaseKey] = true
			}
		}
	}
	s.Changed, s.resuming = s.Changed || len(resuming) != len(s.resuming), resuming
	for _, h := range s.holdings {
		switch {
		case !wanted[h] && (!keep || h.run == 0):
			if h.working() {
				stopped++
			}
			s.stop(now, h, Rebalanced)
		case wanted[h] && !h.yieldedAt.IsZero() && !asOf.Before(h.yieldedAt):
			h.restartAt, h.yieldedAt = h.yieldedAt.Add(h.restartDelay), time.Time{}
		}
	}
	return stopped
}

// Drop gives up the units with a key that matches, for a cause, and takes them out of the target.
func (s *Set) Drop(now time.Time, cause Cause, matches func(metastore.Fence) bool) {
	s.waiting = slices.DeleteFunc(s.waiting, func(unit Unit) bool { return slices.ContainsFunc(unit, matches) })
	for _, h := range s.holdings {
		if !slices.ContainsFunc(h.unit, matches) {
			continue
		}
		if cause == LeaseLost {
			s.lose(now, h)
		} else {
			s.stop(now, h, cause)
		}
	}
}

// LoseAll ends everything, because the member's session or registration has. That includes
// the claims under way, whose grants may have ended with it.
func (s *Set) LoseAll(now time.Time) {
	s.Drop(now, LeaseLost, func(metastore.Fence) bool { return true })
}

// stop tells a holding's handler to return. A holding that has none is removed at once.
func (s *Set) stop(now time.Time, h *holding, cause Cause) {
	switch {
	case h.removed || h.cause != 0:
	case h.run == 0:
		s.remove(now, h)
	default:
		h.cause, h.drainBy, s.Changed = cause, now.Add(s.DrainTimeout), true
		s.emit(h, Stop)
	}
}

// lose ends a holding whose lease is gone or can no longer be relied on.
func (s *Set) lose(now time.Time, h *holding) {
	if h.lost || h.removed {
		return
	}
	s.Replan = true
	if h.run == 0 {
		s.remove(now, h)
		return
	}
	if h.cause == 0 {
		h.drainBy = now.Add(s.DrainTimeout)
		for _, f := range h.unit {
			s.resuming[f.LeaseKey] = true
		}
	}
	h.lost, h.cause = true, LeaseLost
	s.emit(h, Lose)
}

// remove forgets a holding, and releases its terms.
func (s *Set) remove(now time.Time, h *holding) {
	h.removed, s.Changed = true, s.Changed || h.run != 0
	delete(s.byRun, h.run)
	for i, t := range h.terms {
		delete(s.byKey, h.unit[i].LeaseKey)
		if t.Epoch == 0 {
			continue
		}
		// A renewal that arrived after the release would be a new grant, so let one under way land.
		at := now
		if t.renewals > 0 {
			at = now.Add(s.ResendAfter())
		}
		s.releases.add(t.PartitionLease, at)
	}
}

// Expire ends the runs whose leases are too close to expiry. It must be called before any reply is
// taken, so that none can revive what has run out.
func (s *Set) Expire(tick *schedule.Tick) {
	if !s.safeUntil.IsZero() && !tick.Reached(s.safeUntil) {
		return
	}
	s.safeUntil = time.Time{}
	for _, h := range s.holdings {
		for _, t := range h.terms {
			if t.Epoch == 0 || h.lost || h.removed {
				continue
			}
			if deadline := s.deadline(t); tick.Reached(deadline) {
				s.lose(tick.Now, h)
			} else {
				s.noteDeadline(deadline)
			}
		}
	}
}

func (s *Set) deadline(t term) time.Time { return t.renewed.Add(schedule.SafeFor(s.LeaseTTL)) }

func (s *Set) noteDeadline(deadline time.Time) {
	if s.safeUntil.IsZero() || deadline.Before(s.safeUntil) {
		s.safeUntil = deadline
	}
}

// Advance takes the steps that are due.
func (s *Set) Advance(tick *schedule.Tick) {
	s.Expire(tick)
	s.advanceRuns(tick)
	s.holdings = slices.DeleteFunc(s.holdings, func(h *holding) bool { return h.removed })
	s.waiting = slices.DeleteFunc(s.waiting, func(unit Unit) bool {
		if slices.ContainsFunc(unit, func(f metastore.Fence) bool { return s.byKey[f.LeaseKey] != nil }) {
			return false
		}
		h := &holding{unit: unit, terms: make([]term, len(unit))}
		s.holdings = append(s.holdings, h)
		for _, f := range unit {
			s.byKey[f.LeaseKey] = h
		}
		return true
	})
	s.advanceExclusions(tick)
}
