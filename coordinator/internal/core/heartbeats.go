package core

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/membership"
	"github.com/metastore/metastore/internal/member"
)

// presence is the member's own standing in its group.
type presence struct {
	run                  int
	aside, sharesAddress bool
	unordered, drained   bool
	yielded              int
	// silentUntil holds the heartbeats back, so that a peer expires the member.
	silentUntil time.Time
	// notifyFrom is the first heartbeat that carries a change of which the group has yet to be told, or 0.
	notifyFrom int64
	// inSession is cleared when the session runs out, so that this happens once.
	inSession bool
	// startedAt is the stored StartedAt of this registration, which a deregistration changes.
	startedAt time.Time
	// storeTime is what the store's clock read at about storeTimeAt.
	storeTime, storeTimeAt time.Time
	// steadySince is when the heartbeats last recovered from a failure.
	steadySince time.Time
}

// self returns what the member would announce now.
func (m *Machine) self() member.Member {
	self := m.cfg.Member()
	self.Topics = m.owned.Topics(m.cfg.Topics)
	self.Run, self.Aside, self.SharesAddress = m.presence.run, m.presence.aside, m.presence.sharesAddress
	self.Leaving, self.Stalled, self.Unheard = m.leaving.begun, m.stall.announced, m.group.cannotSend
	self.Unordered, self.Drained = m.presence.unordered, m.presence.drained
	self.Unanswered = m.beats.NextNumber() > 2 && !m.inGroup(m.now())
	return self
}

// announce sends a heartbeat at once, and then tells the group to read it.
func (m *Machine) announce() {
	m.beats.Change(true)
	m.presence.notifyFrom = m.beats.NextNumber()
}

// inGroup reports whether the others can be expected to count this member in.
func (m *Machine) inGroup(now time.Time) bool {
	if m.cfg.SessionTimeout > 0 {
		return m.beats.Joined() && now.Before(m.beats.SessionEnds(m.cfg.Timings))
	}
	return m.beats.Joined() && now.Sub(m.beats.Acked.Sent) < m.cfg.MemberTimeout()
}

// checkSession ends every handler if a peer could soon expire the member.
func (m *Machine) checkSession() {
	if m.presence.inSession && m.reached(m.beats.SessionEnds(m.cfg.Timings)) {
		m.presence.inSession = false
		m.log(slog.LevelWarn, "no heartbeat has succeeded within the session's timeout; ending every handler")
		m.owned.LoseAll(m.now())
		m.noteLapse()
	}
}

func (m *Machine) advanceHeartbeats() {
	// A member that leaves before it has registered has nothing to announce.
	if !m.joining.mayRegister() || m.leaving.begun && !m.beats.Joined() || !m.reached(m.presence.silentUntil) {
		return
	}
	beat, due := m.beats.Next(&m.tick, m.cfg.Timings, m.peers.ShortestTimeout(m.cfg.MemberTimeout()))
	if !due {
		return
	}
	self := m.self()
	self.Beat, self.Failing = beat.Number, m.owned.Failures(m.now())
	var session metastore.Session
	if m.cfg.SessionTimeout > 0 {
		session = metastore.Session{ID: m.cfg.Nonce + strconv.FormatInt(beat.Registration, 10), Sequence: beat.Number}
	}
	agent := self.Record(m.cfg.Agent, session)
	op, do := opRegister, func(ctx context.Context, store *metastore.Store) error { return store.RegisterAgent(ctx, agent) }
	renews := session.ID != "" && !beat.Registers
	if renews {
		op, do = "RenewSession", func(ctx context.Context, store *metastore.Store) error {
			return store.RenewSession(ctx, agent.ID, agent.Metadata)
		}
	}
	write(m, op, max(m.cfg.MemberTimeout(), m.readTimeout()), do, func(err error) {
		switch {
		case !m.beats.Current(beat):
		case err == nil:
			m.heartbeatSucceeded(beat)
		case renews && errors.Is(err, metastore.ErrNotFound):
			m.deregistered()
			m.abandon(beat.Sent)
		case renews && errors.Is(err, metastore.ErrConflict): // a later one got there first
		default:
			m.beats.Failed(m.now(), beat)
			if m.warn("heartbeat", err); errors.Is(err, metastore.ErrConflict) {
				m.addressRefused(beat, err)
			}
		}
	})
}

func (m *Machine) heartbeatSucceeded(beat membership.Heartbeat) {
	p, rejoins := &m.presence, !m.inGroup(m.now())
	gap, missed := m.beats.Succeeded(m.now(), beat)
	m.joining.takenSince, p.inSession = time.Time{}, m.cfg.SessionTimeout > 0 && m.inGroup(m.now())
	if m.peers.Recovered(m.now(), gap); gap > metastore.HeartbeatTimeout {
		m.reaping.forget()
	}
	if missed {
		m.owned.OutageEnded(beat.Sent)
	}
	if rejoins || gap > m.cfg.MemberTimeout()/2 {
		if p.steadySince = m.now(); missed {
			m.abandon(beat.Sent)
		}
	}
	if rejoins && beat.Number > 1 {
		m.beats.Change(false) // this one said that it was unanswered
	}
	if rejoins || p.notifyFrom != 0 && beat.Number >= p.notifyFrom {
		m.group.toSend, m.survey.requested = true, true
	}
	if beat.Number >= p.notifyFrom {
		p.notifyFrom = 0
	}
}

// deregistered ends all that the member had, and starts it on joining again.
func (m *Machine) deregistered() {
	m.log(slog.LevelWarn, "deregistered by someone else; joining again")
	m.owned.LoseAll(m.now())
	m.beats.Deregistered()
	m.presence.inSession, m.presence.startedAt = false, time.Time{}
	m.joining.scouted, m.survey.requested = false, true
}

// sawSelf takes the member's own record from a read, or nil if it was not there.
func (m *Machine) sawSelf(agent *metastore.AgentInfo, sent time.Time, acked membership.Heartbeat) {
	p := &m.presence
	if !m.beats.Joined() || sent.Before(m.beats.JoinedAt) || !m.beats.Current(acked) {
		return
	}
	if agent == nil || !p.startedAt.IsZero() && !p.startedAt.Equal(agent.StartedAt) {
		m.deregistered()
		return
	}
	p.startedAt = agent.StartedAt
	switch stored, _ := member.Parse(*agent); {
	case stored.Beat < acked.Number: // a late heartbeat has overwritten a newer one
		m.announce()
	case stored.Beat == m.beats.Acked.Number:
		p.storeTime, p.storeTimeAt = agent.LastHeartbeat, m.beats.AckedAt
	case stored.Beat > m.beats.Acked.Number:
		p.storeTime, p.storeTimeAt = agent.LastHeartbeat, m.now()
	}
}

// reading describes a read that has just been answered. Its estimate of the store's clock is never
// ahead, so that nobody is taken for silent too early.
func (m *Machine) reading(sent time.Time) membership.Reading {
	r := membership.Reading{Sent: sent, Received: m.now(), Own: &m.beats, Grace: 2 * m.cfg.PollInterval}
	if p := m.presence; !p.storeTime.IsZero() {
		r.StoreNow = p.storeTime.Add(m.now().Sub(p.storeTimeAt))
	}
	return r
}
