package faults

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/memory"
	. "github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/internal/conformance/op"
)

// Exercise is one call of a method, made ready on records of its own, so that many can run at once
// and one that applies late disturbs no other. Its functions must not assert.
type Exercise struct {
	// Call makes the call. If that succeeds with a wrong result, the error matches errWrongResult.
	Call func(ctx context.Context, s *metastore.Store) error
	// refusal is the answer that the call is due, if it is not due to succeed.
	refusal error
	// applied checks, through another handle, that a write has had its whole effect.
	applied func() error
	// repeated is what a write may answer when it has already applied.
	repeated error
	// claimed checks, through another handle, what a call that failed said that it had done all the same.
	claimed func() error
}

// Method makes exercises of one kind.
type Method struct {
	Name    string
	Prepare func() (Exercise, error)
}

var errWrongResult = errors.New("it succeeded, but with a wrong result")

// Expect returns a call's error, or else an error if its result is not the one that is wanted.
func Expect[T comparable](want, got T, err error) error {
	if err == nil && want != got {
		return fmt.Errorf("%w: %#v; want %#v", errWrongResult, got, want)
	}
	return err
}

// expectResult is Expect for a call of the table's, which may give any of some results.
func expectResult(got op.Result, wanted ...op.Result) error {
	if got.Err != nil {
		return got.Err
	}
	for _, want := range wanted {
		if op.Difference(want, got) == "" {
			return nil
		}
	}
	return fmt.Errorf("%w: %s", errWrongResult, op.Difference(wanted[0], got))
}

// modelled is the store, with a model of the records that one exercise needs.
type modelled struct {
	*Harness
	model memory.State
	// err is that of the first call that failed.
	err error
}

func (m *modelled) copy() *modelled { return &modelled{Harness: m.Harness, model: m.model.Copy()} }

func (m *modelled) onModel(c op.Call) op.Result {
	return c.Do(context.WithoutCancel(m.Ctx), m.model.Open(metastore.WithClock(m.Now)))
}

// do makes a call on the store and on the model.
func (m *modelled) do(c op.Call) op.Result {
	if m.err != nil || !m.Can(string(c.Method)) {
		return op.Result{}
	}
	got := c.Do(m.Ctx, m.A)
	m.err = got.Err
	m.onModel(c.ForModel(got))
	return got
}

// write returns the exercise of a write, for which the model says what to expect. Making the call again on the model
// shows what a repeat may give.
func (m *modelled) write(p op.Prepared) Exercise {
	twice := func(c op.Call) (first, second op.Result) {
		scratch := m.copy()
		return scratch.onModel(c), scratch.onModel(c)
	}
	first, second := twice(p.Call)
	if first.Err != nil {
		return Exercise{refusal: first.Outcome.Refusal(), Call: func(ctx context.Context, s *metastore.Store) error {
			return p.Call.Do(ctx, s).Err
		}}
	}
	var last atomic.Pointer[op.Result]
	return Exercise{
		Call: func(ctx context.Context, s *metastore.Store) error {
			got := p.Call.Do(ctx, s)
			last.Store(&got)
			if got.Err != nil {
				return got.Err
			}
			first, second := twice(p.Call.ForModel(got))
			return expectResult(got, first, second)
		},
		repeated: second.Outcome.Refusal(),
		applied:  func() error { return m.copy().shows(p) },
		claimed:  func() error { return m.holds(last.Load().Leases) },
	}
}

// shows checks that the store gives what the model does after a write.
func (m *modelled) shows(p op.Prepared) error {
	m.onModel(p.Call)
	for _, c := range p.Then {
		if !m.Can(string(c.Method)) {
			continue
		}
		got := c.Do(m.Ctx, m.B)
		difference := op.Difference(m.onModel(c.ForModel(got)), got)
		if difference == "" {
			continue
		}
		m.onModel(p.Call) // a try that was cut short may apply after later calls
		if c.Method.Writes() || op.Difference(m.onModel(c), got) != "" {
			return fmt.Errorf("%v: %s", c, difference)
		}
	}
	return nil
}

// holds checks that leases are in force.
func (m *modelled) holds(leases []metastore.PartitionLease) error {
	for _, lease := range leases {
		get := op.Call{Method: "GetPartitionLease", Key: lease.LeaseKey}
		difference := op.Difference(op.Result{Outcome: op.OK, Leases: List(lease)}, get.Do(m.Ctx, m.B))
		if difference != "" {
			return fmt.Errorf("%v: %s", get, difference)
		}
	}
	return nil
}
