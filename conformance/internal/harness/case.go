package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/metastore/metastore"
)

// Outcome is how a case ended.
type Outcome string

// The outcomes, spelled as package conformance gives them to its callers.
const (
	Passed  Outcome = "passed"
	Failed  Outcome = "failed"
	Skipped Outcome = "skipped"
)

// Demand is what a case asks of the server, which decides when it runs and what runs beside it.
type Demand int

const (
	// Light cases use a dozen connections at most.
	Light Demand = iota
	// Waiting cases are light, and mostly wait for seconds. They start early.
	Waiting
	// Busy cases use up to two dozen connections.
	Busy
	// Crowded cases use up to three dozen connections.
	Crowded
	// Alone cases need the server or the process to themselves, as do all that call a function of the author's.
	Alone
)

// Case checks one rule.
type Case struct {
	Name  string
	Check func(*Harness)
	// Demand, if it is set, replaces that of the subject.
	Demand Demand
}

// Subject is a group of cases that -run can select.
type Subject struct {
	Name  string
	Cases []Case
	// Unopened cases start with no handle, since opening is what they check.
	Unopened bool
	Demand   Demand
}

// DemandOf returns what one of the subject's cases asks of the server.
func (s Subject) DemandOf(c Case) Demand { return cmp.Or(c.Demand, s.Demand) }

// MostAbandoned is how many cases may hang before the suite gives up, since each costs its whole limit.
const MostAbandoned = 3

// ErrGaveUp fails every case once MostAbandoned have hung.
var ErrGaveUp = fmt.Errorf("the suite gave up, because %d cases did not end when their context did", MostAbandoned)

// VerdictOn checks one case against the empty store that dsn names, and closes every handle it opened.
func (s Subject) VerdictOn(ctx context.Context, cfg Config, dsn string, c Case) (Outcome, string) {
	if cfg.Abandoned.Load() >= MostAbandoned {
		return Failed, ErrGaveUp.Error()
	}
	h := &Harness{
		verdict: &verdict{outcome: Passed}, Config: cfg, Watchdog: NewWatchdog(cfg.Limits), DSN: dsn,
		leftOut: cfg.Declined.all(),
	}
	err := h.Watchdog.Run(ctx, func(ctx context.Context) {
		defer h.notePanic()
		defer h.cleanUp()
		h.Ctx = ctx
		if !s.Unopened {
			h.Connect(metastore.WithClock(h.Now))
		}
		c.Check(h)
	})
	if err == nil && h.startAgain.Load() {
		return s.VerdictOn(ctx, cfg, dsn, afterEmptying(c))
	}
	outcome, message := h.result()
	if errors.Is(err, ErrAbandoned) {
		cfg.Abandoned.Add(1)
	}
	if err != nil {
		outcome, message = Failed, strings.TrimSpace(err.Error()+"\n"+message)
	}
	return outcome, Redact(message, dsn)
}

// afterEmptying returns a case that first removes what an earlier try left in the store.
func afterEmptying(c Case) Case {
	return Case{Name: c.Name, Check: func(h *Harness) {
		s := h.Open(metastore.WithClock(h.Now))
		h.OK(LeaveEmpty(h.Ctx, s), "topics and agents can be deleted")
		h.Close(s)
		c.Check(h)
	}}
}
