package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/membership"
	"github.com/metastore/metastore/coordinator/internal/ownership"
)

const (
	// leaveTimeout is how long a member tries to deregister, and farewellTimeout to tell the others.
	leaveTimeout    = 5 * time.Second
	farewellTimeout = time.Second
)

// leaving is the member's way out: drain the handlers, deregister, and tell the others.
type leaving struct {
	begun bool
	// cause is what Run returns, if it was not asked to stop.
	cause error
	// deregistering is set, at drainedAt, once no handler is left.
	deregistering bool
	drainedAt     time.Time
	giveUpAt      time.Time
	calls         series
}

func (m *Machine) leave(cause error) {
	if l := &m.leaving; !l.begun {
		l.begun, l.cause = true, cause
		m.owned.Drop(m.now(), ownership.Stopping, func(metastore.Fence) bool { return true })
		m.announce()
	}
}

// advanceLeaving reports whether the member has stopped doing anything else.
func (m *Machine) advanceLeaving() bool {
	l := &m.leaving
	if !l.begun || m.owned.Runs() > 0 {
		return false
	}
	if !l.deregistering {
		l.deregistering, l.drainedAt = true, m.now()
	}
	// A registration that landed after the deregistration would bring the member back.
	if m.registering() && !m.reached(l.drainedAt.Add(min(m.cfg.MemberTimeout()/4, leaveTimeout))) || !l.calls.begin(m) {
		return true
	}
	if l.giveUpAt.IsZero() {
		l.giveUpAt = m.now().Add(leaveTimeout)
	}
	id := m.cfg.AgentID()
	write(m, "DeregisterAgent", l.giveUpAt.Sub(m.now()), func(ctx context.Context, store *metastore.Store) error {
		return store.DeregisterAgent(ctx, id) // which also ends any lease not yet released
	}, func(err error) {
		switch next := m.now().Add(m.cfg.RetryDelay()); {
		case err == nil:
			m.farewell()
		case errors.Is(err, metastore.ErrClosed) || !next.Before(l.giveUpAt):
			m.finish(fmt.Errorf("stopped, but the leases are left to expire: %w", err))
		default:
			l.calls.end(next)
		}
	})
	return true
}

// farewell tells the others to read the group. The last member removes the channels' records instead.
func (m *Machine) farewell() {
	token, pending := m.cfg.Nonce, 1
	sent := func(error) {
		if pending--; pending == 0 {
			m.finish(nil)
		}
	}
	if !slices.ContainsFunc(m.peers.All, func(p *membership.Peer) bool { return !p.Absent && !p.Leaving }) {
		token, pending = "", 2
		m.notify(m.free.name, "", farewellTimeout, sent)
	}
	m.notify(m.group.name, token, farewellTimeout, sent)
}

func (m *Machine) finish(err error) {
	if m.leaving.cause != nil {
		err = m.leaving.cause
	}
	m.out.Done, m.out.Err = true, err
}
