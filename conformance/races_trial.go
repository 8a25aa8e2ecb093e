package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/conformance/gate"
)

// arena is the two handles of a case's trials. Each has a clock of its own, and the held call's
// stands still, so that the model knows the one reading by which the call may judge.
type arena struct {
	*harness
	contest               contest
	gate                  gate.Gate
	held, rival           *metastore.Store
	heldClock, rivalClock atomic.Int64
	// networked says that the gate is in a proxy. Otherwise it is in the held call's clock and context.
	networked bool
	trials    int
	// enrolled holds the agents that are registered once for all the trials that leave them alone.
	enrolled map[string]bool
	// locks holds the places at which the held call has been seen to block a rival.
	locks map[place]bool
}

// place is where a trial stops the held call: at a step, counted from 1, or at its reply.
type place struct {
	stop gate.Stop
	step int
	// warm says that the held handle made the trial's records, and may have cached them.
	warm bool
}

func (h *harness) newArena(c contest) *arena {
	h.Helper()
	a := &arena{harness: h, contest: c, enrolled: map[string]bool{}, locks: map[place]bool{}}
	p, dsn, whyNot := h.proxied()
	switch a.networked = p != nil; {
	case a.networked:
		p.Intercept(a.gate.Intercept)
	case h.inProcess():
		dsn = h.dsn
	default:
		h.notChecked(whyNot)
	}
	a.held = h.openAt(dsn, metastore.WithClock(func() time.Time {
		a.step()
		return start.Add(time.Duration(a.heldClock.Load()))
	}))
	a.rival = h.open(metastore.WithClock(func() time.Time { return start.Add(time.Duration(a.rivalClock.Load())) }))
	return a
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

// attempt is one run of the held call.
type attempt struct {
	transcript
	hold    *gate.Hold
	reached bool
	// blocked is the rival's action that had to wait for the held call, if any.
	blocked string
	// unavailable is the error of an action that got no answer, which leaves nothing to judge.
	unavailable error
}

// prepare names a trial's records, and makes them. It returns the mean time of a call.
func (a *arena) prepare(touched scope, warm bool) (actor, time.Duration) {
	a.Helper()
	a.trials++
	names := cast{}
	for _, role := range list(orders, alice, bob, carol, dave, home, office) {
		names[role] = fmt.Sprintf("%s-%03d", role, a.trials)
	}
	for role, record := range map[string]scope{alice: aliceRecord, bob: bobRecord} {
		if touched&record == 0 {
			names[role] = role + "-all" // as long as the others, so that requests keep their sizes
		}
	}
	a.heldClock.Store(0)
	a.rivalClock.Store(0)
	maker, calls := newActor(a.ctx, a.rival, names), a.contest.setup
	if warm {
		maker.Store, calls = a.held, slices.Concat(calls, a.contest.touches.reads())
	}
	began, made := time.Now(), 0
	for i, c := range calls {
		if c.enrols != "" && a.enrolled[names[c.enrols]] {
			continue
		}
		made++
		if err := c.do(maker).err; i < len(a.contest.setup) {
			a.ok(err, "with no race yet, "+c.text)
		}
		a.enrolled[names[c.enrols]] = true
	}
	maker.Store = a.rival
	return maker, time.Since(began) / time.Duration(max(made, 1))
}

// play makes the held call on new records. If it stops at the place, the rival moves meanwhile.
func (a *arena) play(r rival, at place, expected []int) *attempt {
	a.Helper()
	c := a.contest
	others, pace := a.prepare(c.touches|r.touches, at.warm)
	t := &attempt{transcript: transcript{contest: c, cast: others.cast}}
	t.rival, t.audit = c.script(r, at.stop == gate.AtReply)

	caller := others.fork()
	caller.Store, caller.ctx = a.held, steppingContext{a.ctx, a.step}
	a.heldClock.Store(int64(c.call.at))
	t.hold = a.gate.Arm(at.stop, expected)
	defer t.hold.Release()
	returned := launch(c.call, caller)
	var answers []answer
	select {
	case t.held = <-returned:
	case <-t.hold.Reached():
		t.reached = true
		for _, move := range t.rival {
			answers = append(answers, a.move(t, move, others, at, pace))
		}
		t.hold.Release()
		t.held = <-returned
		for _, read := range t.audit {
			answers = append(answers, a.act(read, others))
		}
	}
	t.hold.Release()

	t.held = others.hide(t.held)
	t.unknown = errors.Is(t.held.err, metastore.ErrUnavailable) || at.stop == gate.AtReply && c.repeated != nil && errors.Is(t.held.err, c.repeated)
	for _, got := range answers {
		t.answers = append(t.answers, others.hide(got).String())
		if errors.Is(got.err, metastore.ErrUnavailable) || errors.Is(got.err, errors.ErrUnsupported) {
			t.unavailable = got.err
		}
	}
	a.ok(a.ctx.Err(), "a race ends once the held call is let go")
	if t.unknown || at.stop == gate.AtReply {
		a.awaitRecovery()
	}
	if c.scans {
		a.ok(wipe(a.ctx, a.rival), "topics and agents can be deleted")
		clear(a.enrolled)
	}
	return t
}

// launch makes a call in the background. A panic there is the call's error, and fails only its case.
func launch(c action, by actor) <-chan answer {
	result := make(chan answer, 1)
	go func() {
		defer func() {
			if failure := recover(); failure != nil {
				result <- answer{err: fmt.Errorf("panic: %v", failure)}
			}
		}()
		result <- c.do(by)
	}()
	return result
}

func (a *arena) start(c action, by actor) <-chan answer {
	a.rivalClock.Store(max(a.rivalClock.Load(), int64(c.at)))
	return launch(c, by)
}

func (a *arena) act(c action, by actor) answer { return <-a.start(c, by) }

// move makes one of the rival's calls. The held call may rightly block it with a lock, and is then let
// go. That is safe at any time, since the two count as concurrent, but too soon it would hide a race.
// So the first wait at each place is long, and is counted in ticks that a busy machine stretches.
func (a *arena) move(t *attempt, c action, by actor, at place, pace time.Duration) answer {
	ticks := 100 + 20*pace/time.Millisecond
	switch {
	case a.locks[at]:
		ticks = 2 + 5*pace/time.Millisecond
	case a.networked:
		ticks += 300
	}
	result := a.start(c, by)
	ticker := time.NewTicker(time.Millisecond)
	defer ticker.Stop()
	for ; ticks > 0; ticks-- {
		select {
		case got := <-result:
			return got
		case <-ticker.C:
		}
	}
	if t.blocked == "" {
		t.blocked, a.locks[at] = c.text, true
	}
	t.hold.Release()
	return <-result
}

// awaitRecovery waits until the held handle has replaced a connection that it lost.
func (a *arena) awaitRecovery() {
	for errors.Is(errOf(a.held.GetAgent(a.ctx, carol)), metastore.ErrUnavailable) && a.ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
}

// report starts with the rule and the interleaving, and goes on to every answer.
func (a *arena) report(t *attempt, r rival, at place, mismatch string) string {
	c := a.contest
	how, rule := fmt.Sprintf("held request %d of %s", at.step, c.method), c.rule
	switch {
	case at.stop == gate.AtReply:
		how = fmt.Sprintf("lost the reply to request %d of %s", at.step, c.method)
		rule = "a write whose reply is lost applies at most once, and gives its true result or ErrUnavailable"
	case !a.networked:
		how = fmt.Sprintf("paused %s at look %d at its clock or context", c.method, at.step)
	}
	handle := "that had not seen these records"
	if at.warm {
		handle = "that had made these records"
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%s: %s; %s; let go. No order of the calls explains the answers.\n\nBefore:\n", rule, how, r.text)
	for _, made := range c.setup {
		fmt.Fprintf(&b, "\t%s\n", made.text)
	}
	fmt.Fprintf(&b, "Held, on a handle %s:\n\t%s\nMeanwhile, on another handle:\n", handle, c.call.line())
	for i, move := range slices.Concat(t.rival, t.audit) {
		if i == len(t.rival) {
			fmt.Fprintf(&b, "The held call returned:\n\t%s\n", clip(t.held.String()))
			if t.held.err != nil {
				fmt.Fprintf(&b, "\t%v\n", t.held.err)
			}
			b.WriteString("Afterwards:\n")
		}
		fmt.Fprintf(&b, "\t%s: %s\n", move.line(), clip(t.answers[i]))
	}
	if t.blocked != "" {
		fmt.Fprintf(&b, "The held call was let go early, since %q waited for it.\n", t.blocked)
	}
	return b.String() + "\nBut " + clip(mismatch)
}

func (c action) line() string {
	if c.at == 0 {
		return c.text
	}
	return fmt.Sprintf("%s (its clock at +%v)", c.text, c.at)
}

// clip shortens the list of a large topic's partitions.
func clip(text string) string {
	const most = 900
	if len(text) > most {
		return text[:most] + "..."
	}
	return text
}
