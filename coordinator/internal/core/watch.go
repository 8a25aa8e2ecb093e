package core

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/membership"
	"github.com/metastore/metastore/coordinator/internal/schedule"
)

// A peer without a session is watched only in case somebody deregisters it, and so less often.
const pollsPerWatchWithoutSession = 10

// watch is what a resting member reads in place of the whole group.
type watch struct {
	successor, self series
}

func (m *Machine) advanceWatch() {
	for _, peer := range m.peers.All {
		if peer.DueToExpire(&m.tick, &m.beats) {
			m.expire(peer)
		}
	}
	if m.survey.busy || !m.resting() {
		return
	}
	peer := m.peers.Successor(m.cfg.AgentID())
	// A member with a session learns of its own deregistration from its next heartbeat, or sooner from
	// the peer that watches it.
	if m.cfg.SessionTimeout == 0 || peer == nil {
		m.watchSelf()
	}
	if peer == nil {
		return
	}
	polls := 1
	if peer.SessionTimeout == 0 {
		polls = pollsPerWatchWithoutSession
	}
	if !m.watchDue(&m.watch.successor, polls, peer.LateAt()) {
		return
	}
	m.readAgent(&m.watch.successor, peer.ID, func(agent *metastore.AgentInfo, sent time.Time) {
		if agent == nil {
			m.group.toSend, m.survey.requested = true, true
			return
		}
		absent := peer.Absent
		peer.Observe(*agent, m.reading(sent))
		m.survey.requested = m.survey.requested || peer.Absent != absent
	})
}

// watchSelf checks that the member is still registered. One of its leases shows that too, and can be
// smaller than its record.
func (m *Machine) watchSelf() {
	s, acked := &m.watch.self, m.beats.Acked
	if !m.watchDue(s, 1, time.Time{}) {
		return
	}
	held, holds := m.owned.AnyTerm()
	if !holds || !m.cfg.IndexedLeases {
		m.readAgent(s, m.cfg.AgentID(), func(agent *metastore.AgentInfo, sent time.Time) { m.sawSelf(agent, sent, acked) })
		return
	}
	query(m, "GetPartitionLease", m.readTimeout(), func(ctx context.Context, store *metastore.Store) (metastore.PartitionLease, error) {
		return store.GetPartitionLease(ctx, held.LeaseKey)
	}, func(lease metastore.PartitionLease, _ error) {
		s.end(m.now())
		m.survey.requested = m.survey.requested || lease.Fence() != held
	})
}

// watchDue begins a read once in so many polls, and also at a given time. A survey counts as a read.
func (m *Machine) watchDue(s *series, polls int, also time.Time) bool {
	last := schedule.Later(s.sent, m.survey.began)
	if s.at = last.Add(time.Duration(polls) * m.cfg.PollInterval); also.After(last) && also.Before(s.at) {
		s.at = also
	}
	return s.begin(m)
}

// readAgent gets an agent, or nil if it is not registered.
func (m *Machine) readAgent(s *series, id string, take func(agent *metastore.AgentInfo, sent time.Time)) {
	query(m, "GetAgent", m.readTimeout(), func(ctx context.Context, store *metastore.Store) (metastore.AgentInfo, error) {
		return store.GetAgent(ctx, id)
	}, func(agent metastore.AgentInfo, err error) {
		if s.end(m.now()); err == nil {
			take(&agent, s.sent)
		} else if errors.Is(err, metastore.ErrNotFound) {
			take(nil, s.sent)
		} else {
			m.survey.requested = true
		}
	})
}

// expire deregisters a peer whose session has run out, unless it has sent a heartbeat after all.
func (m *Machine) expire(peer *membership.Peer) {
	seen, timeout := peer.Agent, m.readTimeout()
	peer.ExpireAt = m.now().Add(timeout)
	write(m, "ExpireAgent", timeout, func(ctx context.Context, store *metastore.Store) error {
		return store.ExpireAgent(ctx, seen)
	}, func(err error) {
		peer.ExpireAt, m.survey.requested = m.now().Add(m.cfg.PollInterval), true
		switch {
		case err == nil:
			m.log(slog.LevelWarn, "expired a member whose session had run out", slog.String("member", seen.ID))
			m.group.toSend = true
		case errors.Is(err, errors.ErrUnsupported):
			peer.ExpireAt = m.now().Add(membership.ReapAfter)
		case !errors.Is(err, metastore.ErrConflict):
			m.warn("expiring a member", err)
		}
	})
}
