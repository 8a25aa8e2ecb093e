// Package queues finds the races that happen inside one request, where the suite's proxy cannot order them.
//
// Under READ COMMITTED, a statement such as INSERT … SELECT … WHERE epoch = ? checks its condition when it begins, may
// then wait for a row's lock, and writes whatever has happened meanwhile. One call alone leaves a gap of microseconds.
// Several writers on one row widen it, because they queue in the server after they have passed the check. So each case
// keeps such a queue going, makes a rival call that ought to stop the writers, and looks at what they leave.
//
// A case judges only what holds in every order of its calls. Timing decides whether a bug shows in a round, and never
// whether a correct backend passes.
package queues

import (
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
)

const (
	// A round with a rival has writers, and one without has racers. More racers would seldom meet more often.
	writers, racers = 8, 4
	// A writer makes up to callsEach calls in a round, or up to mostCallsEach in a long one on a quick store. perRound
	// is the most that all writers make.
	callsEach, mostCallsEach = 5, 24
	perRound                 = writers * mostCallsEach

	// Work is the time that calls would take one after another, at the store's best speed. A case ends early once it
	// has done workPerRound for each round that it may play. A busy machine changes the best speed little, and so gets
	// about as many rounds. A slow store needs few, because its queues last longer.
	workPerRound = 16 * time.Millisecond
	fewestCalls  = 24
	// longWork is the work that the writers of a long round share.
	longWork = 250 * time.Millisecond
)

// call is one call of a writer.
type call struct {
	store  *metastore.Store
	writer int
	// n counts the calls of all writers in the round, from 0.
	n int64
}

// round is one queue of writers. Their clock stands still during it, so a rival can let their leases expire while
// they still take them for live.
type round struct {
	// write must not assert.
	write func(call) error
	// refusals are the errors that write may return.
	refusals []error
	// rival runs while the writers repeat their calls. Without a rival each racer makes one call, all at once.
	rival func()
	// long lets writers that send one statement outlast a rival's transaction of many.
	long bool
	// judge runs once every call has returned, and gets those that succeeded.
	judge func(accepted []call)
}

// plan prepares a case's store for the round of a number, which counts from 0. The store starts with one partition of
// Orders, and with Alice and Bob.
type plan func(h *Harness, number int64) round

// check plays up to so many rounds.
func (prepare plan) check(h *Harness, rounds int64) {
	h.SetUp(1)
	var clock atomic.Pointer[time.Time]
	clock.Store(new(h.Now()))
	stopped := metastore.WithClock(func() time.Time { return *clock.Load() })
	// The writers have handles of their own, so that the rival waits for no connection of theirs.
	stores := List(h.Open(stopped), h.Open(stopped))

	best := timeWrite(h)
	for range 6 {
		best = min(best, timeWrite(h))
	}
	var calls int64
	for number := range rounds {
		r := prepare(h, number)
		clock.Store(new(h.Now()))
		each := callsEach
		if r.long {
			each = min(max(int(longWork/max(best, 1))/writers, callsEach), mostCallsEach)
		}
		calls += r.play(h, stores, each)
		best = min(best, timeWrite(h))
		if calls >= fewestCalls && time.Duration(calls)*best >= time.Duration(rounds)*workPerRound {
			return
		}
	}
}

// timeWrite returns how long a write takes that has no rival.
func timeWrite(h *Harness) time.Duration {
	began := time.Now()
	h.Register(Bob)
	return time.Since(began)
}

// play runs and judges the round. Each writer makes at most so many calls, and play returns how many they all made.
func (r round) play(h *Harness, stores []*metastore.Store, each int) int64 {
	var (
		made     atomic.Int64
		stop     atomic.Bool
		accepted [writers][]call
	)
	callers := writers
	if r.rival == nil {
		callers, each = racers, 1
	}
	// By the time that one call has returned, the others have had time to line up.
	queued := make(chan struct{})
	markQueued := sync.OnceFunc(func() { close(queued) })
	write := func(writer int) error {
		defer markQueued()
		for range each {
			c := call{store: stores[writer%len(stores)], writer: writer, n: made.Add(1) - 1}
			err := r.write(c)
			if err == nil {
				accepted[writer] = append(accepted[writer], c)
			} else if !slices.ContainsFunc(r.refusals, func(refusal error) bool { return errors.Is(err, refusal) }) {
				return err
			}
			markQueued()
			if stop.Load() {
				break
			}
		}
		return nil
	}

	var errs []error
	var running sync.WaitGroup
	running.Go(func() { errs = Race(callers, write) })
	join := func() {
		stop.Store(true)
		running.Wait()
	}
	defer join() // The rival may end the case.
	if r.rival != nil {
		<-queued
		r.rival()
	}
	join()

	for _, err := range errs {
		if errors.Is(err, metastore.ErrUnavailable) {
			h.NotChecked("a racing write may yet apply, so nothing can be judged: " + err.Error())
		}
		h.OK(err, "a racing call succeeds, or is refused as it would be in some order of the calls")
	}
	r.judge(slices.Concat(accepted[:]...))
	return made.Load()
}

// hint ends every rule, because this kind of bug passes all the other cases and is hard to see in a statement.
const hint = " (one statement can pass its check, wait for a lock, and then write: lock first, and check afterwards)"

// oneWins is a round in which the racers want one thing, which only one of them can have.
func oneWins(h *Harness, rule string, write func(call) error) round {
	return round{
		write:    write,
		refusals: List(metastore.ErrConflict),
		judge: func(accepted []call) {
			h.True(len(accepted) == 1, rule+hint, "%d of %d calls succeeded", len(accepted), racers)
		},
	}
}

// neverFalls is a round in which the writers raise a value step by step, and the rival raises it past them all.
func neverFalls(h *Harness, number int64, rule string, raise func(*metastore.Store, int64) error, read func() int64) round {
	base := firstOf(number)
	highest := base + perRound
	return round{
		write: func(c call) error { return raise(c.store, base+c.n) },
		rival: func() { h.OK(raise(h.A, highest), "contention is the backend's to retry") },
		judge: func([]call) { Equal(h, highest, read(), rule+hint) },
	}
}

// firstOf returns the first of the offsets, or other rising numbers, that a round may use.
func firstOf(number int64) int64 { return 1 + number*2*perRound }

// withBallast has half the writers take the partition's lock, if the backend has one, and change nothing. It makes a
// queue for writes that would form none by themselves.
func (r round) withBallast(h *Harness) round {
	h.AddSegments(ballast)
	write := r.write
	r.write = func(c call) error {
		if c.writer < writers/2 {
			return write(c)
		}
		return c.store.AddSegment(h.Ctx, ballast, metastore.Unfenced)
	}
	return r
}

// ballast lies beyond all other segments.
var ballast = Segment(math.MaxInt32, math.MaxInt32)
