package core

import (
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/schedule"
	"github.com/metastore/metastore/internal/member"
)

const (
	longestStall = 10 * time.Minute
	// A member that has yielded this many units and runs none is broken as a whole. Given others in
	// exchange, it would interrupt every handler of the group in turn.
	yieldsToStall = 16
)

// stall is how a member whose heartbeats succeed, but which cannot take its share, leaves it to the others.
type stall struct {
	announced bool
	// blockedSince is when the first of an unbroken series of failed claims was sent, or zero.
	blockedSince time.Time
	// refused is set from then until a probe succeeds. The time to the first probe doubles for as long
	// as probes succeed and claims do not, since each return moves partitions.
	refused bool
	lasts   time.Duration
	probes  series
	// releasesFailSince is when the first of an unbroken series of failed releases was sent, or zero.
	releasesFailSince time.Time
	// lapses counts the times in a row that the session has run out soon after the last, at lapsedAt.
	lapses   int
	lapsedAt time.Time
}

// noteClaim takes the outcome of a claim. A sound one has no error, and no grant that came too late.
func (m *Machine) noteClaim(sent time.Time, kept int, sound bool) {
	switch s := &m.stall; {
	case kept > 0:
		s.blockedSince, s.refused, s.lasts = time.Time{}, false, 0
	case sound:
		s.blockedSince = time.Time{}
	case s.blockedSince.IsZero():
		s.blockedSince = sent
	}
}

func (m *Machine) noteRelease(sent time.Time, err error) {
	if s := &m.stall; err == nil {
		s.releasesFailSince = time.Time{}
	} else if s.releasesFailSince.IsZero() {
		s.releasesFailSince = sent
	}
}

func (m *Machine) noteLapse() {
	s := &m.stall
	if m.now().Sub(s.lapsedAt) > 2*m.cfg.SessionTimeout {
		s.lapses = 0
	}
	s.lapses, s.lapsedAt = s.lapses+1, m.now()
}

// lapsing reports whether the member's replies are so slow that its session keeps running out.
func (m *Machine) lapsing() bool {
	return m.stall.lapses > 2 && !m.reached(m.stall.lapsedAt.Add(2*m.cfg.SessionTimeout))
}

// cannotRelease reports whether the member's releases keep failing. Under a session the leases would
// then block their partitions for a whole TTL, so once that has lasted two timeouts the member falls
// silent for two more. A peer then expires it, which ends them all.
func (m *Machine) cannotRelease() bool {
	since, wait := m.stall.releasesFailSince, 2*m.cfg.SessionTimeout
	if !m.failsAlone(since) {
		return !since.IsZero() && m.presence.silentUntil.After(since)
	}
	expirer := slices.ContainsFunc(m.others(), func(peer member.Member) bool { return !peer.FirstRelease })
	if wait > 0 && expirer && m.presence.silentUntil.Before(since) && m.reached(schedule.Later(since, m.presence.steadySince).Add(wait)) {
		m.log(slog.LevelError, "releases keep failing; letting the session run out, so that the leases end")
		m.presence.silentUntil = m.now().Add(wait + m.cfg.PollInterval)
	}
	return true
}

// failsAlone reports whether something has been failing for a while in which heartbeats have not.
func (m *Machine) failsAlone(since time.Time) bool {
	if !since.IsZero() && !m.beats.Acked.Sent.After(since) {
		m.beats.Change(false) // its reply tells this member's trouble from an outage
	}
	return !since.IsZero() && m.beats.Acked.Sent.After(since) && m.beats.Steady(m.now(), m.cfg.MemberTimeout()) &&
		m.reached(schedule.Later(since, m.presence.steadySince).Add(persistentPolls*m.cfg.PollInterval))
}

func (m *Machine) advanceStall() {
	s, pause := &m.stall, 2*persistentPolls*m.cfg.PollInterval
	if m.leaving.begun {
		return
	}
	if !m.owned.Lacking() {
		s.blockedSince = time.Time{}
	}
	if !s.refused && m.failsAlone(s.blockedSince) {
		s.refused, s.lasts = true, schedule.Doubled(s.lasts, pause, longestStall)
		s.probes.at = m.now().Add(s.lasts)
	}
	if s.refused && m.inGroup(m.now()) && s.probes.begin(m) {
		// No topic has this partition, so the probe can take nothing.
		probe := metastore.LeaseKey{Topic: m.cfg.Topics[0], Partition: math.MaxInt32, ConsumerGroup: m.cfg.ConsumerGroup}
		m.acquire([]metastore.LeaseKey{probe}, m.readTimeout(), func(_ []metastore.PartitionLease, err error) {
			if s.probes.end(m.now().Add(pause)); err == nil {
				s.refused, s.blockedSince = false, time.Time{}
			}
		})
	}
	stalled := m.cannotRelease() || s.refused || m.failsAlone(m.survey.failingSince) || m.lapsing() ||
		len(m.owned.Yielded()) >= yieldsToStall && !m.owned.AnyHealthy()
	if stalled && m.owned.ForgoResuming() {
		m.announce()
	}
	if stalled == s.announced {
		return
	}
	if s.announced = stalled; stalled {
		m.log(slog.LevelWarn, "this member cannot take its share; leaving it to the others")
	}
	m.survey.requested = true
	m.announce()
}
