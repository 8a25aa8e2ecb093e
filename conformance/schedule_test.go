package conformance

import (
	"crypto/rand"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/metastore/metastore/conformance/internal/harness"
)

// census is a suite whose cases only note which of them run together.
type census struct {
	mu      sync.Mutex
	running []string
	// beside has, for each case, the most cases that ran at once while it did.
	beside map[string]int
	// during runs in the middle of each case.
	during func(h *harness.Harness, name string)
}

func (c *census) subject(name string, cases int, demand harness.Demand) harness.Subject {
	s := harness.Subject{Name: name, Unopened: true, Demand: demand}
	for i := range cases {
		name := fmt.Sprint(name, i)
		s.Cases = append(s.Cases, harness.Case{Name: name, Check: func(h *harness.Harness) {
			defer c.enter(name)()
			time.Sleep(2 * time.Millisecond) // Cases that wrongly overlap are then likely to be seen.
			if c.during != nil {
				c.during(h, name)
			}
		}})
	}
	return s
}

func (c *census) enter(name string) (leave func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running = append(c.running, name)
	for _, other := range c.running {
		c.beside[other] = max(c.beside[other], len(c.running))
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.running = slices.DeleteFunc(c.running, func(other string) bool { return other == name })
	}
}

// run runs subjects of each demand, and requires that every case passes within the limit.
func (c *census) run(t *testing.T, limit, wantAtMost int, newDSN func(*testing.T) string) {
	c.beside = map[string]int{}
	mixed := c.subject("Mixed", 3, harness.Light)
	mixed.Cases[1].Demand = harness.Alone
	r := &runner{cfg: configure(nil), newDSN: newDSN, slots: newSlots(limit)}
	results := r.run(t, harness.List(
		c.subject("First", 3, harness.Light), mixed, c.subject("Alone", 2, harness.Alone),
		c.subject("Crowded", 4, harness.Crowded), c.subject("Last", 8, harness.Light), c.subject("Waiting", 1, harness.Waiting),
	))
	assert.Len(t, results, 21)
	for _, result := range results {
		assert.Equal(t, Passed, result.Outcome, result)
		assert.LessOrEqual(t, c.beside[result.Case], wantAtMost, result.Case)
	}
	for _, name := range harness.List("Mixed1", "Alone0", "Alone1") {
		assert.Equal(t, 1, c.beside[name], name)
	}
}

func anotherDSN(*testing.T) string { return rand.Text() }

// meeting holds each of some cases until all of them run.
func meeting(names ...string) func(*harness.Harness, string) {
	var arrived atomic.Int32
	return func(h *harness.Harness, name string) {
		if slices.Contains(names, name) {
			arrived.Add(1)
			met := h.HoldsWithin(time.Minute, func() bool { return int(arrived.Load()) >= len(names) })
			harness.Equal(h, true, met, "the cases run side by side")
		}
	}
}

func TestCasesOfDifferentSubjectsRunSideBySide(t *testing.T) {
	// First2 waits for Waiting0, and so for a case that is listed last.
	c := census{during: meeting("Waiting0", "First2", "Last7")}
	c.run(t, 4, 4, anotherDSN)
}

func TestCaseThatWaitsStartsEarly(t *testing.T) {
	var order []string
	new(census).run(t, 1, 1, func(t *testing.T) string {
		order = append(order, path.Base(t.Name()))
		return rand.Text()
	})
	assert.Equal(t, harness.List("First0", "First1", "Waiting0", "First2"), order[:4])
}

func TestLightCasesRunBesideCrowdedOnes(t *testing.T) {
	// Crowded1 has no room until Crowded0 ends, and must not hold up the light cases that are listed after it.
	c := census{during: meeting("Crowded0", "Last7")}
	c.run(t, 3, 3, anotherDSN)
}

func TestLightCasesDoNotKeepACrowdedOneWaiting(t *testing.T) {
	s := newSlots(8)
	s.noteStore(t, "one", false)
	s.noteStore(t, "another", false)
	line := harness.List(harness.Crowded, harness.Busy, harness.Light)
	s.take(harness.Crowded)
	leave := s.take(harness.Busy)
	s.take(harness.Light)
	assert.Equal(t, -1, s.next(line), "two slots are free, and are kept for the first in line")
	leave()
	assert.Equal(t, 0, s.next(line))
	s.take(harness.Crowded)
	assert.Equal(t, 2, s.next(line), "the first in line waits for a crowded case, so the last slot goes to another")
}

func TestFactoryAndItsCleanUpsNeverOverlap(t *testing.T) {
	var connection sync.Mutex
	use := func(t *testing.T) {
		if assert.True(t, connection.TryLock()) {
			time.Sleep(time.Millisecond)
			connection.Unlock()
		}
	}
	new(census).run(t, 8, 8, func(t *testing.T) string {
		use(t)
		t.Cleanup(func() { use(t) })
		return rand.Text()
	})
}

func TestFactoryOfOneStoreGetsOneCaseAtATime(t *testing.T) {
	new(census).run(t, 8, 1, func(*testing.T) string { return "the same" })
}

func TestFactoryMaySetTheEnvironment(t *testing.T) {
	const variable = "METASTORE_TEST_STORE"
	c := census{during: func(h *harness.Harness, _ string) {
		harness.Equal(h, h.DSN, os.Getenv(variable), "a case sees its own environment")
	}}
	c.run(t, 8, 1, func(t *testing.T) string {
		t.Setenv(variable, rand.Text())
		return os.Getenv(variable)
	})
}

func TestFactoryMayCallParallel(t *testing.T) {
	new(census).run(t, 3, 3, func(t *testing.T) string {
		t.Parallel()
		return rand.Text()
	})
}

func TestCasesThatWereGivenOneStoreRunAgain(t *testing.T) {
	var emptied atomic.Int32
	c := census{during: func(h *harness.Harness, name string) {
		if name != "Last0" {
			return
		}
		before := emptied.Load()
		h.HoldsWithin(time.Minute, func() bool { return emptied.Load() > 1 })
		harness.Equal(h, before, emptied.Load(), "the store is not emptied under a case")
	}}
	c.run(t, 8, 8, func(t *testing.T) string {
		if !strings.Contains(t.Name(), "/Last/") {
			return rand.Text()
		}
		emptied.Add(1)
		return "the same"
	})
}
