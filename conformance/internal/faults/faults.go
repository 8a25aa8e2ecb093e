package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/internal/conformance/proxy"
)

// FaultCases break the network between one handle and the server, and try every method on it.
var FaultCases = []Case{
	{Name: "CutConnectionIsNeverAWrongAnswer", Check: cutConnection},
	{Name: "ServerThatGoesMidCallIsUnavailable", Check: serverGoes},
	{Name: "LongWriteThatIsCutShortSaysSo", Check: longWritesAreCutShort},
	{Name: "ServerThatRefusesConnectionsIsUnavailable", Demand: Waiting, Check: serverRefuses},
	{Name: "CancellingEndsACallAtAnyRequest", Check: serverFreezes},
	{Name: "FrozenServerHoldsNoCallOpenOrClose", Check: frozenServerHoldsNothing},
	{Name: "FrozenClientDoesNotBlockItsTakeover", Demand: Waiting, Check: frozenClientIsTakenOver},
	{Name: "HandleRecoversWhenTheNetworkDoes", Check: handleRecovers},
	{Name: "ErrorOfOpenHoldsNoSecret", Check: openKeepsSecrets},
}

const (
	// retryAllowance outlasts the retries of a client that gives up by itself, to see its error.
	retryAllowance = 8 * time.Second
	// shortDeadline ends a call that cannot be answered.
	shortDeadline = 300 * time.Millisecond
	// pastPool is one more than the largest of the usual sizes of a pool.
	pastPool = 101
)

// namedExercise is an exercise that is ready to be called.
type namedExercise struct {
	name string
	Exercise
}

func prepareAll(h *Harness, methods []Method) []namedExercise {
	h.Helper()
	all := make([]namedExercise, len(methods))
	h.OK(InParallel(len(all), strikers, func(i int) (err error) {
		all[i].name = methods[i].Name
		all[i].Exercise, err = methods[i].Prepare()
		return err
	}), "the store answers while nothing is wrong with the network")
	return all
}

// opening is Open as an exercise. A backend that connects at its first call may succeed.
func opening(h *Harness, dsn string) namedExercise {
	return namedExercise{"Open", Exercise{Call: func(ctx context.Context, _ *metastore.Store) error {
		s, err := metastore.Open(ctx, dsn, metastore.WithClock(h.Now))
		if err == nil {
			go func() { _ = s.Close() }() // the server is out of reach, so it may be slow, or fail
		}
		return err
	}}}
}

// callAtOnce makes calls that the network fails, and judges them. Each has a deadline of its own, since
// on a busy machine a shared one can pass before they begin, and then none would reach the backend.
func callAtOnce(h *Harness, deadline time.Duration, s *metastore.Store, all []namedExercise, circumstance string) {
	h.Helper()
	h.Watchdog.Allow(deadline)
	h.NoBreaches(Race(len(all), func(i int) error {
		ctx, cancel := context.WithTimeout(h.Ctx, deadline)
		defer cancel()
		return ErrOf(judge(h, ctx, all[i].name+", "+circumstance, all[i].Exercise, all[i].begin(ctx, s)))
	})...)
}

// WithDeadline returns a context for a wait of the suite's own, which the watchdog allows for.
func WithDeadline(h *Harness, d time.Duration) (context.Context, context.CancelFunc) {
	h.Watchdog.Allow(d)
	return context.WithTimeout(h.Ctx, d)
}

// works requires that a handle answers every method, at the latest after some tries.
func (e *exercises) works(s *metastore.Store, circumstance string) {
	e.Helper()
	all := prepareAll(e.Harness, e.readsAndWrites())
	e.NoBreaches(InParallel(len(all), strikers, func(i int) error {
		return Complete(e.Harness, RuleRecovery, all[i].name+", "+circumstance, all[i].Exercise, s)
	}))
}

// openUsed opens a handle that has the connections and caches of one in use.
func (e *exercises) openUsed(dsn string) *metastore.Store {
	e.Helper()
	s := e.OpenAt(dsn, metastore.WithClock(e.Now))
	all := prepareAll(e.Harness, e.readsAndWrites())
	e.OK(InParallel(len(all), strikers, func(i int) error { return all[i].Call(e.Ctx, s) }), "the store answers through a proxy")
	return s
}

// refuse makes a proxy's address refuse connections, for good.
func refuse(h *Harness, p *proxy.Proxy) {
	// A connection that the proxy closes first keeps the system from giving its port to anyone else.
	before := p.Conns()
	conn, err := new(net.Dialer).DialContext(h.Ctx, "tcp", p.Address())
	h.OK(err, "the suite can reach its proxy")
	h.HoldsWithin(time.Second, func() bool {
		return slices.ContainsFunc(p.Conns(), func(c *proxy.Conn) bool { return !slices.Contains(before, c) })
	})
	Disconnect(p)
	h.OK(errors.Join(p.Close(), conn.Close()), "the suite can close its proxy")
}

// closesInTime closes a handle whose server is out of reach, which may fail but not hang.
func closesInTime(h *Harness, s *metastore.Store, circumstance string) {
	h.Helper()
	h.Watchdog.Allow(h.Config.Waits.Closing)
	if c := BeginCall(h.Ctx, func(context.Context) error { return s.Close() }); !ClosedWithin(c.Done, h.Config.Waits.Closing) {
		h.NoBreaches(&Breach{Rule: "Close does not hang", Call: "Close, " + circumstance,
			Happened: fmt.Sprintf("it had not returned after %v", h.Config.Waits.Closing)})
	}
}

func serverRefuses(h *Harness) {
	const circumstance = "with the server refusing connections"
	p, dsn := h.NeedProxy()
	e := newExercises(h)
	s := e.openUsed(dsn)
	defer func() { _ = s.Close() }() // it may fail
	all := append(prepareAll(h, slices.Concat(e.readsAndWrites(), e.refusals)), opening(h, dsn))
	refuse(h, p)
	callAtOnce(h, retryAllowance, s, all, circumstance)
	closesInTime(h, s, circumstance)
}

// frozenServerHoldsNothing calls through one handle, so that most calls wait for the others'
// connections and locks. The first calls have no deadline, and must not hold up those that have one.
func frozenServerHoldsNothing(h *Harness) {
	p, dsn := h.NeedProxy()
	e := newExercises(h)
	s := e.openUsed(dsn)
	patient := append(prepareAll(h, e.readsAndWrites()), opening(h, dsn))
	hurried := append(prepareAll(h, e.readsAndWrites()), opening(h, dsn))
	defer Freeze(p)()
	defer p.CutAll() // so that nothing that was held reaches the server

	unbounded, cancel := context.WithCancel(h.Ctx)
	defer cancel()
	pending := make([]*PendingCall, len(patient))
	for i, x := range patient {
		pending[i] = x.begin(unbounded, s)
	}
	h.Sleep(shortDeadline / 3)
	callAtOnce(h, shortDeadline, s, hurried, "with a deadline, the server frozen and other calls waiting")
	cancel()
	h.NoBreaches(Race(len(patient), func(i int) error {
		return ErrOf(judge(h, unbounded, patient[i].name+", cancelled with the server frozen", patient[i].Exercise,
			pending[i]))
	})...)
	closesInTime(h, s, "with the server frozen")
}

func handleRecovers(h *Harness) {
	p, dsn := h.NeedProxy()
	e := newExercises(h)
	s := e.openUsed(dsn)
	p.CutAll()
	e.works(s, "after the handle's idle connections were cut")

	during := func(circumstance string, begin func() (end func())) {
		all := prepareAll(h, e.readsAndWrites())
		defer begin()()
		callAtOnce(h, shortDeadline, s, all, circumstance)
	}
	during("with the server gone", func() func() {
		Disconnect(p)
		return func() { p.Intercept(nil) }
	})
	e.works(s, "after an outage in which calls failed")
	// The replies to the calls that gave up now arrive, and must not be taken for those of later calls.
	during("with the server frozen", func() func() { return Freeze(p) })
	e.works(s, "after a freeze in which calls timed out")
	e.failRepeatedly(p, s)
	e.works(s, fmt.Sprintf("after an outage in which each method failed %d times", pastPool))
}

// failRepeatedly drains a pool to which some method's failure does not return its slot. The proxy
// leads nowhere, which spares the server thousands of connections.
func (e *exercises) failRepeatedly(p *proxy.Proxy, s *metastore.Store) {
	e.Helper()
	all := prepareAll(e.Harness, e.readsAndWrites())
	_, server, _ := e.Route()
	p.Redirect(proxy.Nowhere)
	defer p.Redirect(server)
	p.CutAll()
	e.NoBreaches(Race(len(all), func(i int) error {
		for range pastPool {
			ctx, cancel := context.WithTimeout(e.Ctx, PollInterval)
			_, err := judge(e.Harness, ctx, all[i].name+", again and again with the server gone", all[i].Exercise,
				all[i].begin(ctx, s))
			if cancel(); err != nil {
				return err
			}
		}
		return nil
	})...)
}

// openKeepsSecrets adds secrets of its own, since the DSN of a test server seldom has any.
func openKeepsSecrets(h *Harness) {
	const secret = "c0nformance-s3cret"
	p, dsn := h.NeedProxy()
	Disconnect(p)
	variants := map[string]string{
		"a password parameter": WithParameter(dsn, "password="+secret),
		"a token parameter":    WithParameter(dsn, "token="+secret),
	}
	if from, to := HostsOf(dsn); from < to && strings.Contains(dsn[:from], "://") {
		scheme, _, _ := strings.Cut(dsn, "://")
		variants["a password"] = scheme + "://user:" + secret + "@" + dsn[from:]
		variants["a password that is not escaped properly"] = scheme + "://user:" + secret + "%zz@" + dsn[from:]
	}
	names := slices.Sorted(maps.Keys(variants))
	h.NoBreaches(Race(len(names), func(i int) error {
		ctx, cancel := WithDeadline(h, time.Second)
		defer cancel()
		what, c := "Open, with "+names[i]+" and the server gone", opening(h, variants[names[i]]).begin(ctx, nil)
		if !ClosedWithin(c.Done, time.Second+Promptly) {
			return NotPrompt(what)
		}
		if c.Err != nil && strings.Contains(c.Err.Error(), secret) {
			return BreachOf(RuleSecret, what, c.Err)
		}
		return nil
	})...)
}
