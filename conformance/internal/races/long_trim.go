package races

import (
	"slices"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/internal/conformance/gate"
	"github.com/metastore/metastore/internal/conformance/op"
)

// longTrimIsFencedThroughout holds a trim that is too long for one transaction at each step in turn,
// until it has deleted something. Until then the segments serve for the next trial too.
func longTrimIsFencedThroughout(h *Harness) {
	setup := founded()
	for i := range int64(pastOneTransaction) {
		setup = append(setup, adds(Nobody, i, i))
	}
	a := newArena(h)
	a.begin(Contest{method: "DeleteSegmentsBefore", setup: setup})
	rival, _ := a.prepare(0, false)
	for step, patient := 1, false; ; {
		t := &trial{
			place: place{gate.AtRequest, step, false}, expected: slices.Repeat(List(gate.AnySize), step-1),
			patient: patient,
		}
		left := a.raceLongTrim(t, rival)
		patient = a.locks.mustRepeat(t)
		switch {
		case !t.reached, left < pastOneTransaction && !patient:
			return
		case left < pastOneTransaction:
			rival, _ = a.prepare(0, false)
		case !patient:
			step++
		}
	}
}

// raceLongTrim has bob take over while alice's trim is held, and returns how many segments are left.
func (a *arena) raceLongTrim(t *trial, rival *actor) int {
	a.Helper()
	a.OK(rival.perform(acquires(Alice, Leader, TTL)).err(), "a free lease is granted")
	if t.step == 1 { // prepares statements
		a.OK(rival.on(a.Ctx, &a.held).perform(trims(Alice, 0)).err(), "the newest fence is accepted")
	}
	moves := List(releases(Alice, Leader), acquires(Bob, Leader, TTL), releases(Bob, Leader), listsSegments())
	a.race(t, trims(Alice, pastOneTransaction), moves, rival)
	if !t.reached {
		a.OkOr(t.held.err(), "the newest fence is accepted", metastore.ErrUnavailable)
		return 0
	}
	for _, move := range t.moves {
		a.OK(move.err(), "a lease changes hands while its last holder deletes segments")
	}
	a.OkOr(t.held.err(), "a trim that races a takeover succeeds or is fenced", metastore.ErrFenced,
		metastore.ErrUnavailable)
	listed := rival.perform(listsSegments())
	a.OK(listed.err(), "a partition can be read")
	seen, left := len(t.moves[len(moves)-1].result.Segments), len(listed.result.Segments)
	if left != seen {
		a.Errorf("each step of a trim is fenced: %s; bob took over and saw %d of %d segments; let go. Then there were %d.",
			a.describe(t.place), seen, pastOneTransaction, left)
		a.FailNow()
	}
	if t.held.result.Outcome == op.Unknown {
		a.awaitRecovery()
	}
	return left
}
