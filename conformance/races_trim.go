package conformance

import (
	"errors"
	"slices"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/conformance/gate"
)

// longTrimIsFencedThroughout holds a trim that is too long for one transaction at each step in turn,
// until it has deleted something. Until then the segments serve for the next trial too.
func longTrimIsFencedThroughout(h *harness) {
	const method = "DeleteSegmentsBefore"
	setup := founded()
	for i := range int64(pastOneTransaction) {
		setup = append(setup, adds(nobody, i, i))
	}
	a := h.newArena(contest{method: method, setup: setup})
	others, pace := a.prepare(0, false)
	for step := 1; ; {
		h.ok(a.act(acquires(alice, leader, ttl), others).err, "a free lease is granted")
		caller := others.fork()
		caller.Store, caller.ctx = a.held, steppingContext{h.ctx, a.step}
		if step == 1 {
			h.ok(trims(alice, 0).do(caller).err, "the newest fence is accepted") // and prepares statements
		}
		t := &attempt{hold: a.gate.Arm(gate.AtRequest, slices.Repeat(list(gate.AnySize), step-1))}
		at, returned := place{gate.AtRequest, step, false}, launch(trims(alice, pastOneTransaction), caller)
		var seen answer
		select {
		case t.held = <-returned:
			t.hold.Release()
			h.okOr(t.held.err, "the newest fence is accepted", metastore.ErrUnavailable)
			return
		case <-t.hold.Reached():
			for _, c := range list(releases(alice, leader), acquires(bob, leader, ttl), releases(bob, leader), listsSegments()) {
				if seen = a.move(t, c, others, at, pace); seen.err != nil {
					break
				}
			}
			t.hold.Release()
			t.held = <-returned
		}
		h.ok(seen.err, "a lease changes hands while its last holder deletes segments")
		h.okOr(t.held.err, "a trim that races a takeover succeeds or is fenced", metastore.ErrFenced, metastore.ErrUnavailable)
		left := a.act(listsSegments(), others)
		h.ok(left.err, "a partition can be read")
		if len(left.items) != len(seen.items) {
			h.Errorf("each step of a trim is fenced: %s; bob took over and saw %d of %d segments; let go. Then there were %d.",
				a.describe(at), len(seen.items), pastOneTransaction, len(left.items))
			h.FailNow()
		}
		if errors.Is(t.held.err, metastore.ErrUnavailable) {
			a.awaitRecovery()
		}
		again := a.mayHaveStalled(t, at)
		if len(left.items) < pastOneTransaction {
			if !again {
				return
			}
			others, pace = a.prepare(0, false)
		}
		if !again {
			step++
		}
	}
}
