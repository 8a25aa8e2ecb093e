package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/metastore/metastore"
)

// Call is one store call for the shell to make, or one long computation. Each gets exactly one event
// in reply: that of Do, or that of Fail.
type Call struct {
	// Op is the Store's method, or OpPlan.
	Op      string
	Timeout time.Duration
	// Do makes the call. It touches nothing of the machine's, and so may run at any time and anywhere.
	Do func(context.Context, *metastore.Store) Event
	// Fail gives the reply to a call whose own reply never came.
	Fail func(error) Event
}

// OpPlan is the Op of computing a plan, which needs no store and cannot fail.
const OpPlan = "Plan"

const opRegister = "RegisterAgent"

// query asks for a call, and has then take its result.
func query[T any](m *Machine, op string, timeout time.Duration, do func(context.Context, *metastore.Store) (T, error), then func(T, error)) {
	pending := &pendingCall{op: op, sent: m.now(), fail: func(err error) { then(*new(T), err) }}
	reply := func(result T, err error) Event {
		return func(m *Machine) {
			if errors.Is(err, metastore.ErrClosed) {
				m.leave(err)
			}
			if at := slices.Index(m.pending, pending); at >= 0 {
				m.pending = slices.Delete(m.pending, at, at+1)
				then(result, err)
			}
		}
	}
	m.pending = append(m.pending, pending)
	m.out.Calls = append(m.out.Calls, Call{
		Op: op, Timeout: timeout,
		Do:   func(ctx context.Context, store *metastore.Store) Event { return reply(do(ctx, store)) },
		Fail: func(err error) Event { return reply(*new(T), err) },
	})
}

// pendingCall is a call that has had no reply.
type pendingCall struct {
	op   string
	sent time.Time
	fail func(error)
}

var errOutage = fmt.Errorf("%w: the call was sent during an outage, and has had no reply", metastore.ErrUnavailable)

// abandon stops waiting for the calls that were sent before the first heartbeat to get through after
// an outage. They are likely lost, and would hold up their successors until they timed out.
func (m *Machine) abandon(before time.Time) {
	var lost []*pendingCall
	m.pending = slices.DeleteFunc(m.pending, func(c *pendingCall) bool {
		if !c.sent.Before(before) || c.op == OpPlan || c.op == opRegister {
			return false
		}
		lost = append(lost, c)
		return true
	})
	for _, c := range lost {
		c.fail(errOutage)
	}
}

// registering reports whether a call that could register the member is under way.
func (m *Machine) registering() bool {
	return slices.ContainsFunc(m.pending, func(c *pendingCall) bool { return c.op == opRegister })
}

// write is query for a call without a result.
func write(m *Machine, op string, timeout time.Duration, do func(context.Context, *metastore.Store) error, then func(error)) {
	query(m, op, timeout,
		func(ctx context.Context, store *metastore.Store) (struct{}, error) { return struct{}{}, do(ctx, store) },
		func(_ struct{}, err error) { then(err) })
}

func (m *Machine) warn(what string, err error) {
	if !errors.Is(err, metastore.ErrClosed) {
		m.log(slog.LevelWarn, what+" failed", slog.Any("error", err))
	}
}

// series is a call that is made again and again, one at a time.
type series struct {
	busy bool
	// at is the earliest time for the next.
	at time.Time
	// sent is when the last one went.
	sent time.Time
}

// begin reports whether the next call may go now, and if so marks it as under way.
func (s *series) begin(m *Machine) bool {
	if s.busy || !m.reached(s.at) {
		return false
	}
	s.busy, s.sent = true, m.now()
	return true
}

func (s *series) end(next time.Time) { s.busy, s.at = false, next }
