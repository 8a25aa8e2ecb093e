package races

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/internal/conformance/gate"
	"github.com/metastore/metastore/internal/conformance/op"
)

// arena is the two handles of a case's trials. The held call's clock stands still, so that the model knows the one
// reading by which the call may judge.
type arena struct {
	*Harness
	gate        gate.Gate
	held, rival handle
	// networked says that the gate is in a proxy. Otherwise it is in the held call's clock and context.
	networked bool
	trials    int
	// origin is where the clocks stand as a trial begins.
	origin time.Duration

	// contest is the one being played, and contests counts those so far.
	contest  Contest
	contests int
	locks    *lockDetector
	// enrolled holds the registrations of the agents that serve all the contest's trials that leave them alone.
	enrolled map[string]performed
}

// trialSpan is more than any trial moves a clock, so that none ever goes back.
const trialSpan = 3 * time.Hour

func newArena(h *Harness) *arena {
	h.Helper()
	a := &arena{Harness: h}
	p, dsn, whyNot := h.Proxied()
	a.networked = p != nil
	switch {
	case a.networked:
		p.Intercept(a.gate.Intercept)
	case h.InProcess():
		dsn = h.DSN
	default:
		h.NotChecked(whyNot)
	}
	a.held.store = h.OpenAt(dsn, metastore.WithClock(func() time.Time {
		a.step()
		return a.held.now()
	}))
	a.rival.store = h.Open(metastore.WithClock(a.rival.now))
	return a
}

// begin starts a contest. The records of earlier ones stay in the store, under other names.
func (a *arena) begin(c Contest) {
	a.Helper()
	if needed := c.ability(); needed != nil {
		a.Needs(needed)
	}
	a.contest, a.locks, a.enrolled = c, newLockDetector(a), map[string]performed{}
	a.contests++
}

func (a *arena) step() {
	if !a.networked {
		a.gate.Step()
	}
}

// steppingContext makes a step of each look at the context, as a backend that wraps a Store takes
// before every call.
type steppingContext struct {
	context.Context
	step func()
}

func (c steppingContext) Err() error {
	c.step()
	return c.Context.Err()
}

// newActor gives a new trial its names and its time, and returns a caller on the rival's handle.
func (a *arena) newActor(touched scope) *actor {
	a.trials++
	names := map[string]string{}
	for _, role := range List(Orders, Billing, Alice, Bob, Carol, Dave, Home, Office) {
		names[role] = fmt.Sprintf("%s-%04d", role, a.trials)
	}
	for role, record := range map[string]scope{Alice: aliceRecord, Bob: bobRecord} {
		if touched&record == 0 {
			names[role] = fmt.Sprintf("%s-c%03d", role, a.contests) // as long as the others, so that requests keep their sizes
		}
	}
	a.origin += trialSpan
	a.held.advanceTo(a.origin)
	a.rival.advanceTo(a.origin)
	return &actor{
		ctx: a.Ctx, handle: &a.rival, names: names, events: new(atomic.Int64),
		able:   func(m op.Method) bool { return a.Can(string(m)) },
		leases: map[holding]metastore.PartitionLease{},
	}
}

// prepare makes a trial's records, on the held handle if that is to be warm. It returns the rival, and the calls made.
func (a *arena) prepare(touched scope, warm bool) (rival *actor, setup []op.Record) {
	a.Helper()
	maker := a.newActor(touched)
	if warm {
		maker.handle = &a.held
	}
	for _, c := range a.contest.setup {
		done, enrolled := a.enrolled[maker.names[c.enrols]]
		if !enrolled {
			began := time.Now()
			done = maker.perform(c)
			a.locks.noteCall(time.Since(began))
			a.OK(done.err(), "with no race yet, "+c.text)
		}
		if c.enrols != "" {
			a.enrolled[maker.names[c.enrols]] = done
		}
		setup = append(setup, done.records...)
	}
	if warm {
		for _, read := range a.contest.touches.reads() {
			maker.perform(read)
		}
	}
	return maker.on(a.Ctx, &a.rival), setup
}

// awaitRecovery waits until the held handle has replaced a connection that it lost.
func (a *arena) awaitRecovery() {
	a.Helper()
	ctx, cancel := context.WithTimeout(a.Ctx, a.Config.Waits.Recovery)
	defer cancel()
	for {
		_, err := a.held.store.GetAgent(ctx, Carol)
		if err != nil && ctx.Err() != nil && a.Ctx.Err() == nil {
			a.NoBreaches(&Breach{
				Rule: RuleRecovery, Call: "GetAgent, after " + a.contest.method + " had failed",
				Happened: fmt.Sprintf("it still failed after %v: %v", a.Config.Waits.Recovery, err),
			})
		}
		if !errors.Is(err, metastore.ErrUnavailable) || ctx.Err() != nil {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}
