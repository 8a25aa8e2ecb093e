package conformance

import (
	"slices"
	"sync"
	"testing"

	"github.com/metastore/metastore/conformance/internal/harness"
)

// defaultParallelism keeps a backend with no limit on its pool under 100 connections, since a slot stands for a dozen.
const defaultParallelism = 8

// slots limits how many cases run at once. It lets in one at a time until it has seen two different stores.
type slots struct {
	mu      sync.Mutex
	changed sync.Cond
	limit   int
	taken   int
	takenBy map[harness.Demand]int
	// users has, for each DSN so far, the subtest that was given it last.
	users map[string]*testing.T
	// clashed has the subtests that had one store at the same time.
	clashed map[*testing.T]bool
}

func newSlots(limit int) *slots {
	s := &slots{
		limit: limit, takenBy: map[harness.Demand]int{},
		users: map[string]*testing.T{}, clashed: map[*testing.T]bool{},
	}
	s.changed.L = &s.mu
	return s
}

// take waits until there is room for a case. leave may be called more than once.
func (s *slots) take(demand harness.Demand) (leave func()) {
	_, leave = s.takeNext([]harness.Demand{demand})
	return leave
}

// takeNext is take for one of some cases that wait in line. It returns that one's index.
func (s *slots) takeNext(line []harness.Demand) (index int, leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for index = s.next(line); index < 0; index = s.next(line) {
		s.changed.Wait()
	}
	demand := line[index]
	needed := s.neededFor(demand)
	s.taken += needed
	s.takenBy[demand] += needed
	return index, sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.taken -= needed
		s.takenBy[demand] -= needed
		s.changed.Broadcast()
	})
}

// next returns the index of the case that may start now, or -1. Later cases overtake the first only if that must wait
// for a crowded case to end, which then frees all the slots that it needs.
func (s *slots) next(line []harness.Demand) int {
	hasRoom := func(demand harness.Demand) bool {
		return s.taken == 0 || (s.taken+s.neededFor(demand) <= s.limit && len(s.users) >= 2)
	}
	if s.takenBy[harness.Crowded]+s.neededFor(line[0]) <= s.limit {
		line = line[:1]
	}
	return slices.IndexFunc(line, hasRoom)
}

func (s *slots) neededFor(demand harness.Demand) int {
	half := (s.limit + 1) / 2
	switch demand {
	case harness.Busy:
		return min(2, half)
	case harness.Crowded:
		return min(3, half)
	case harness.Alone:
		return s.limit
	case harness.Light, harness.Waiting:
	}
	return 1
}

// noteStore records that a subtest was given a store. From then on cases run one at a time, if that store has been
// given out before or if making it changed the process.
func (s *slots) noteStore(t *testing.T, dsn string, changedProcess bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.changed.Broadcast()
	earlier := s.users[dsn]
	s.users[dsn] = t
	if s.limit > 1 && (earlier != nil || changedProcess) {
		t.Log("the cases run one at a time from here on, since newDSN repeats a DSN, or calls t.Setenv or t.Chdir")
		s.limit = 1
	}
	if earlier != nil && earlier.Context().Err() == nil {
		s.clashed[earlier], s.clashed[t] = true, true
	}
}

// hasClashed reports whether a subtest's store was given to two cases at once.
func (s *slots) hasClashed(t *testing.T) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clashed[t]
}
