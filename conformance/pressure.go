package conformance

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metastore/metastore"
)

// Across a network, the gap between a check and its write is a round trip, and a few races find it.
// Within a process it can be nanoseconds, so there a case runs again with the gaps prised open.

const (
	jitteredPasses = 8
	// pressFor bounds the passes on a store that reads fast and writes slowly.
	pressFor = 10 * time.Second
	// stall is just over the wait after which a sync.Mutex serves its waiters in turn.
	stall = 1100 * time.Microsecond
)

// pressed repeats a case under pressure if the store is in this process.
func pressed(check func(*harness)) func(*harness) { return pressedHard(4, check) }

// pressedHard is pressed for a fault that shows only in a rare order of calls. A stalled pass takes
// some milliseconds a race, nearly all of it asleep.
func pressedHard(stalledPasses int, check func(*harness)) func(*harness) {
	return func(h *harness) {
		check(h)
		if !h.readsFromMemory() {
			return
		}
		calm := h.ctx
		h.ctx = jitteryContext{calm}
		began := time.Now()
		for pass := 0; pass < jitteredPasses+stalledPasses && time.Since(began) < pressFor; pass++ {
			if pass == jitteredPasses {
				h.ctx = calm // a call that yields cannot overtake one that is queued
				h.stalling = new(atomic.Bool)
				h.staller = h.open(metastore.WithClock(func() time.Time {
					h.stalling.Store(true)
					time.Sleep(stall)
					return h.now()
				}))
			}
			h.ok(wipe(h.ctx, h.a), "topics and agents can be deleted")
			check(h)
		}
	}
}

// readsFromMemory goes by the quickest of many reads, which a busy machine does not change.
func (h *harness) readsFromMemory() bool {
	const roundTrip, farOff = 20 * time.Microsecond, time.Millisecond
	for slow, i := 0, 0; slow < 4 && i < 200; i++ {
		began := time.Now()
		_, _ = h.a.GetAgent(h.ctx, "nobody") // only the time matters
		switch took := time.Since(began); {
		case took < roundTrip:
			return true
		case took > farOff:
			slow++
		}
	}
	return false
}

// jitteryContext lets other calls run wherever a backend consults it, which is between its steps.
type jitteryContext struct{ context.Context }

func (c jitteryContext) Err() error {
	yield(rand.N(1 << rand.N(5)))
	return c.Context.Err()
}

func yield(times int) {
	for range times {
		runtime.Gosched()
	}
}

// race starts n calls in a random order. Under pressure a bystander first dawdles in its clock,
// with luck inside the backend's lock: the calls queue up, and one that lets go of the lock
// between its check and its write goes to the back.
func (h *harness) race(n int, call func(i int) error) []error {
	var bystander sync.WaitGroup
	defer bystander.Wait()
	if h.staller != nil {
		h.stalling.Store(false)
		bystander.Go(func() {
			for range 2 + rand.N(2) {
				_, _ = h.staller.ListAgents(h.ctx, metastore.AgentFilter{}) // other cases judge this call
			}
			h.stalling.Store(true)
		})
		for !h.stalling.Load() {
			runtime.Gosched()
		}
	}
	order, errs := rand.Perm(n), make([]error, n)
	for i, err := range race(n, func(i int) error {
		if h.staller != nil {
			yield(rand.N(8)) // or the call with the least to prepare would always queue first
		}
		return call(order[i])
	}) {
		errs[order[i]] = err
	}
	return errs
}

// raceAll is race for calls that differ.
func (h *harness) raceAll(calls ...func() error) []error {
	return h.race(len(calls), func(i int) error { return calls[i]() })
}
