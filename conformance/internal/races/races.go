package races

import (
	"cmp"
	"errors"
	"slices"

	. "github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/internal/conformance/gate"
	"github.com/metastore/metastore/internal/conformance/op"
)

// The cases of the subjects Races and LostReplies.
var (
	RaceCases      = append(CasesOf(contests...), Case{Name: "LongTrim", Check: longTrimIsFencedThroughout})
	LostReplyCases = casesWith(contests, func(c Contest) []rival { return c.afterLoss }, loseEachReply)
)

// CasesOf returns the cases that hold each step of some contests' calls.
func CasesOf(contests ...Contest) []Case {
	return casesWith(contests, func(c Contest) []rival { return c.rivals }, holdEachStep)
}

// Contest is a call, with the rivals that it races.
type Contest struct {
	// inCase names the case that plays the contest. Related contests share one, since a new store can cost more than
	// all the trials of a contest.
	inCase       string
	method, rule string
	setup        []action
	call         action
	touches      scope
	// rivals move while a request is held, and afterLoss while a reply is, which is then lost.
	rivals, afterLoss []rival
	// cascades marks a call that takes different keys at different moments.
	cascades bool
	// scans marks a call whose requests may grow with the store, which is emptied after each trial.
	scans bool
	// needs is an ability that the setup or a rival needs, if any.
	needs *Ability
	// repeated is the refusal that the contract allows a repeat of the call, whose first try applied.
	repeated error
}

// rival is what happens while a call is held.
type rival struct {
	text    string
	moves   []action
	touches scope
	// afterwards comes when the held call has returned, to bring out what it left behind.
	afterwards []action
}

// ability returns the ability that a backend needs for the contest, or nil.
func (c Contest) ability() *Ability { return cmp.Or(c.needs, AbilityFor(c.method)) }

// casesWith returns cases that each play their contests in turn, and report every one that fails. The contests of a
// case need the same ability, so that a backend that lacks one misses no other contest.
func casesWith(all []Contest, rivalsOf func(Contest) []rival, play func(*arena, []rival) error) (cases []Case) {
	for left := Where(all, func(c Contest) bool { return len(rivalsOf(c)) > 0 }); len(left) > 0; {
		first := left[0]
		isRelated := func(c Contest) bool { return c.inCase == first.inCase && c.ability() == first.ability() }
		related := Where(left, isRelated)
		left = slices.DeleteFunc(left, isRelated)
		cases = append(cases, Case{Name: first.inCase, Check: func(h *Harness) {
			a := newArena(h)
			for _, c := range related {
				a.begin(c)
				if err := play(a, rivalsOf(c)); err != nil {
					h.Errorf("%v\n", err)
				}
			}
		}})
	}
	return cases
}

func holdEachStep(a *arena, rivals []rival) error {
	a.stepSizes(false) // opens connections and prepares statements
	warm, cold := a.stepSizes(true), a.stepSizes(false)
	for _, r := range rivals {
		for _, step := range stepsOf(warm) {
			if err := a.contend(r, place{gate.AtRequest, step, true}, warm[:step-1]); err != nil {
				return err
			}
		}
		if slices.EqualFunc(warm, cold, gate.Alike) {
			continue // the backend caches nothing for this call
		}
		// With nothing cached, a call that is held before its first step has not begun.
		for _, step := range Where(stepsOf(cold), func(step int) bool { return step > 1 }) {
			if err := a.contend(r, place{gate.AtRequest, step, false}, cold[:step-1]); err != nil {
				return err
			}
		}
	}
	return nil
}

func loseEachReply(a *arena, rivals []rival) error {
	if !a.networked {
		a.NotChecked(InProcessReason)
	}
	a.stepSizes(true) // opens connections and prepares statements
	sizes := a.stepSizes(true)
	for _, r := range rivals {
		for _, step := range stepsOf(sizes) {
			if err := a.contend(r, place{gate.AtReply, step, true}, sizes[:step]); err != nil {
				return err
			}
		}
	}
	return nil
}

// stepSizes makes the call with no rival, and returns the size of each of its steps.
func (a *arena) stepSizes(warm bool) []int {
	a.Helper()
	t := &trial{place: place{warm: warm}}
	a.play(t, rival{})
	a.OK(t.held.err(), "with no rival, "+a.contest.call.text)
	return t.hold.Sizes()
}

// stepsOf numbers a call's steps. Of very many, as with one for each partition, it takes both ends.
func stepsOf(sizes []int) (steps []int) {
	const atEachEnd = 8
	for step := 1; step <= len(sizes); step++ {
		if step <= atEachEnd || step > len(sizes)-atEachEnd {
			steps = append(steps, step)
		}
	}
	return steps
}

// contend runs a trial, and returns its report as an error if it fails. It goes by the sizes of the steps before the
// place, and tries again by their number alone if the call went another way than with no rival.
func (a *arena) contend(r rival, at place, expected []int) error {
	a.Helper()
	const tries = 3
	for try, patient := 1, false; ; {
		t := &trial{place: at, expected: expected, patient: patient}
		a.play(t, r)
		err := t.unanswered()
		if err != nil && try < tries {
			try++
			continue
		}
		a.OK(err, "a store answers other handles while "+a.contest.method+" is held, or once it is let go")
		if t.reached {
			err = t.judge(a.Ctx, a.contest)
		}
		if err != nil {
			return errors.New(a.report(t, r, err))
		}
		if a.locks.mustRepeat(t) {
			patient = true
			continue
		}
		// After a cut, strays are the new connection's. A held call that gave up has shown nothing.
		onCourse := at.stop == gate.AtReply || t.hold.Strays() == 0 && t.held.result.Outcome != op.Unknown
		if t.reached && onCourse || try > 1 {
			return nil
		}
		try++
		expected = slices.Repeat(List(gate.AnySize), len(expected))
	}
}
