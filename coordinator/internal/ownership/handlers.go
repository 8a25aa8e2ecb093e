package ownership

import (
	"errors"
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/schedule"
)

const (
	firstRestart, slowestRestart = 100 * time.Millisecond, 30 * time.Second
	// A member stays away from a unit that it has yielded for a time between these. The first is
	// lengthened to exclusionPolls, so that another member has the time to take the unit.
	firstExclusion, longestExclusion = 5 * time.Second, 10 * time.Minute
	exclusionPolls                   = 8
)

// ErrReturnedEarly stands for the nil that a handler returned before it was told to.
var ErrReturnedEarly = errors.New("the handler returned before its context ended")

// exclusion keeps the member from a unit that it has yielded. It is remembered after it has ended, so
// that the next one is longer.
type exclusion struct {
	until   time.Time
	lasts   time.Duration
	current bool
	// epoch and err are those of the last yield.
	epoch int64
	err   error
}

// startIfComplete starts a holding's handler once it has all its terms.
func (s *Set) startIfComplete(now time.Time, h *holding) {
	if h.run != 0 || slices.ContainsFunc(h.terms, func(t term) bool { return t.Epoch == 0 }) {
		return
	}
	s.lastRun++
	h.run, h.active, h.startedAt, s.Changed = s.lastRun, true, now, true
	s.byRun[h.run] = h
	for _, f := range h.unit {
		delete(s.resuming, f.LeaseKey)
	}
	s.emit(h, Start)
}

// Returned notes that a handler has returned. If it had not been told to, the result is how long it
// will be before it is called again.
func (s *Set) Returned(now time.Time, run RunID, err error, yields bool) (restartIn time.Duration) {
	h := s.byRun[run]
	if h == nil {
		return 0
	}
	if h.active = false; h.cause != 0 {
		return 0
	}
	if errors.Is(err, metastore.ErrFenced) { // The fence may have been another's, and a renewal tells.
		h.renewAt(now)
	}
	if now.Sub(h.startedAt) > slowestRestart {
		h.restartDelay = 0
	}
	h.restartDelay, h.lastError = schedule.Doubled(h.restartDelay, firstRestart, slowestRestart), err
	h.restartAt = now.Add(h.restartDelay)
	s.Changed = s.Changed || h.restartDelay == 2*firstRestart // The second failure in a row is announced.
	if key := h.unit[0].LeaseKey; yields {
		e := s.exclusions[key]
		if !e.current {
			e.lasts = schedule.Doubled(e.lasts, max(firstExclusion, exclusionPolls*s.PollInterval), longestExclusion)
		}
		e.until, e.current, e.epoch, e.err = now.Add(e.lasts), true, h.terms[0].Epoch, err
		s.exclusions[key], s.Changed, s.Replan = e, true, true
		// The next plan says whether another member will have it. Without one it starts again anyway.
		h.yieldedAt, h.restartAt = now, now.Add(max(h.restartDelay, 2*s.PollInterval))
	}
	return h.restartDelay
}

// Fenced notes that a run's write was refused, and so that its lease is gone.
func (s *Set) Fenced(now time.Time, run RunID) {
	if h := s.byRun[run]; h != nil {
		s.lose(now, h)
	}
}

func (s *Set) advanceRuns(tick *schedule.Tick) {
	for _, h := range s.holdings {
		switch {
		case h.run == 0 || h.removed:
		case h.cause != 0 && !h.active:
			s.emit(h, Finish)
			s.remove(tick.Now, h)
		case h.cause != 0 && tick.Reached(h.drainBy):
			s.emit(h, Abandon)
			s.remove(tick.Now, h)
		case h.cause == 0 && !h.active && tick.Reached(h.restartAt):
			h.active, h.startedAt, h.yieldedAt = true, tick.Now, time.Time{}
			s.emit(h, Restart)
		}
	}
}

func (s *Set) advanceExclusions(tick *schedule.Tick) {
	for key, e := range s.exclusions {
		// A handler that was started again, for want of another taker, and now runs, has recovered.
		h := s.byKey[key]
		if e.current && (tick.Reached(e.until) || h != nil && h.working() && h.active && tick.Reached(h.startedAt.Add(2*s.PollInterval))) {
			e.current, s.Changed, s.Replan = false, true, true
			s.exclusions[key] = e
		} else if tick.Now.Sub(e.until) > 2*longestExclusion {
			delete(s.exclusions, key)
		}
	}
}

// Yielded returns the keys that the member is staying away from, in no order.
func (s *Set) Yielded() (keys []metastore.LeaseKey) {
	for key, e := range s.exclusions {
		if e.current {
			keys = append(keys, key)
		}
	}
	return keys
}

// AnyHealthy reports whether any handler is running on a unit that the member has not yielded.
func (s *Set) AnyHealthy() bool {
	return slices.ContainsFunc(s.holdings, func(h *holding) bool { return h.working() && h.active && !s.exclusions[h.unit[0].LeaseKey].current })
}
