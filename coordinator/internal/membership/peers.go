package membership

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/schedule"
	"github.com/metastore/metastore/internal/member"
)

// Peer is another member of the consumer group, in any AgentGroup.
type Peer struct {
	member.Member
	// Agent is its record as last read.
	Agent metastore.AgentInfo
	// Absent means that it has been silent for too long to get a share.
	Absent bool
	// ExpireAt is the earliest time for the next try to expire it.
	ExpireAt time.Time

	// silentSince is when the reply came that first showed this heartbeat, or when this member last
	// recovered from an outage. confirmed is when the last read that showed it was sent.
	silentSince, confirmed time.Time
	// beatAt estimates when it sent the heartbeat. It is zero until the store's clock is known.
	beatAt time.Time
	// unansweredSince is when its heartbeats began to say that it gets no replies, or zero.
	unansweredSince time.Time
}

// Peers is what this member has seen of the others.
type Peers struct {
	// All are in order of ID.
	All []*Peer
	// listed is when the last list of them was asked for.
	listed time.Time
}

// Reading says when a read was sent and answered, and what the reader then knew.
type Reading struct {
	Sent, Received time.Time
	// StoreNow estimates the store's clock, or is zero.
	StoreNow time.Time
	Own      *Heartbeats
	// Grace is how long after joining this member waits for live peers to answer its arrival.
	Grace time.Duration
}

func sameHeartbeat(a, b metastore.AgentInfo) bool {
	return a.LastHeartbeat.Equal(b.LastHeartbeat) && maps.Equal(a.Metadata, b.Metadata)
}

func (p *Peers) find(id string) (at int, found bool) {
	return slices.BinarySearchFunc(p.All, id, func(peer *Peer, id string) int { return cmp.Compare(peer.ID, id) })
}

// Listed takes a list of all the other members, and reports whether any is new.
func (p *Peers) Listed(agents []metastore.AgentInfo, r Reading) (arrivals bool) {
	all := make([]*Peer, len(agents))
	for i, agent := range agents {
		if at, known := p.find(agent.ID); known {
			all[i] = p.All[at]
		} else {
			all[i], arrivals = &Peer{confirmed: p.listed}, true
		}
		all[i].Observe(agent, r)
	}
	p.All, p.listed = all, r.Sent
	return arrivals
}

// Remove forgets a peer that has been deregistered.
func (p *Peers) Remove(id string) {
	if at, found := p.find(id); found {
		p.All = slices.Delete(p.All, at, at+1)
	}
}

// Observe takes a reading of the peer's record.
//
// Timestamps only refine when, between two of this member's own readings, a heartbeat came. So a
// wrong clock on either side shifts the estimate by at most half the timeout. The one exception is a
// heartbeat that was there before this member was: if it looks old, or lies in the future, the peer has
// the grace to send another.
func (peer *Peer) Observe(agent metastore.AgentInfo, r Reading) {
	if r.Sent.Before(peer.confirmed) {
		return
	}
	stamped := r.Received
	if !r.StoreNow.IsZero() {
		stamped = r.Received.Add(-max(0, r.StoreNow.Sub(agent.LastHeartbeat)))
	}
	if !sameHeartbeat(peer.Agent, agent) {
		peer.Member, _ = member.Parse(agent)
		peer.Agent, peer.silentSince, peer.Absent = agent, r.Received, false
		// One whose heartbeats keep arriving, and whose replies do not, runs nothing and cannot know why.
		if !peer.Unanswered {
			peer.unansweredSince = time.Time{}
		} else if peer.unansweredSince.IsZero() {
			peer.unansweredSince = r.Received
		} else {
			peer.Absent = r.Sent.Sub(peer.unansweredSince) > peer.Timeout/2
		}
		if !peer.confirmed.IsZero() {
			peer.beatAt = schedule.Later(stamped, schedule.Later(peer.confirmed, r.Received.Add(-peer.Timeout/2)))
		}
	}
	if peer.beatAt.IsZero() && !r.StoreNow.IsZero() {
		answerBy := r.Own.JoinedAt.Add(r.Grace - peer.Timeout)
		switch {
		case peer.FirstRelease: // it answers no arrival
			peer.beatAt = stamped
		case agent.LastHeartbeat.Sub(r.StoreNow) > peer.Timeout:
			peer.beatAt = answerBy
		default:
			peer.beatAt = schedule.Later(stamped, answerBy)
		}
	}
	peer.confirmed = r.Sent
	if at, known := peer.absentAt(); known && !r.Sent.Before(at) && (r.Own.Steady(r.Received, peer.Timeout) || !at.After(r.Own.JoinedAt)) {
		peer.Absent = true
	}
}

// absentAt returns when the peer loses its share if it stays silent. One with a session keeps it
// until it is expired, unless nobody can do that.
func (peer *Peer) absentAt() (at time.Time, known bool) {
	if peer.SessionTimeout > 0 {
		return peer.silentSince.Add(2 * peer.SessionTimeout), true
	}
	return peer.beatAt.Add(peer.Timeout), !peer.beatAt.IsZero()
}

// Recovered takes a gap between this member's own successful heartbeats. The store may have been out
// for everyone, so each peer that it could have silenced gets its whole timeout again.
func (p *Peers) Recovered(now time.Time, gap time.Duration) {
	for _, peer := range p.All {
		if gap > peer.Timeout/2 {
			if peer.silentSince, peer.unansweredSince = now, (time.Time{}); !peer.beatAt.IsZero() {
				peer.beatAt = now
			}
		}
	}
}

// Suspect reports whether the peer has a session and has been seen to miss heartbeats.
func (peer *Peer) Suspect() bool {
	return peer.SessionTimeout > 0 && peer.confirmed.Sub(peer.silentSince) > peer.Timeout/2
}

// LateAt estimates when the peer's next heartbeat will be clearly late, or is zero if that is not
// worth a look. The sooner that is noticed, the sooner its neighbours' timers start, if they crashed with it.
func (peer *Peer) LateAt() time.Time {
	if peer.SessionTimeout == 0 || peer.beatAt.IsZero() {
		return time.Time{}
	}
	return peer.beatAt.Add(peer.Timeout / beatsPerTimeout * 9 / 8)
}

func (peer *Peer) late() bool {
	return !peer.LateAt().IsZero() && peer.confirmed.After(peer.silentSince) && !peer.confirmed.Before(peer.LateAt())
}

// DueToExpire reports whether the peer's heartbeat has stood still for its session's timeout. The
// write that expires it checks that the heartbeat is still the same.
func (peer *Peer) DueToExpire(tick *schedule.Tick, own *Heartbeats) bool {
	return peer.Suspect() && tick.Reached(schedule.Later(peer.silentSince.Add(peer.SessionTimeout), peer.ExpireAt)) && own.Steady(tick.Now, peer.Timeout)
}

// AbsenceDue reports whether a list made now could show that a peer has become absent.
func (p *Peers) AbsenceDue(tick *schedule.Tick) bool {
	return slices.ContainsFunc(p.All, func(peer *Peer) bool {
		at, known := peer.absentAt()
		return known && !peer.Absent && p.listed.Before(at) && tick.Reached(at)
	})
}

// Overdue reports whether a peer has missed heartbeats and has yet to be expired or found absent.
func (p *Peers) Overdue() bool {
	return slices.ContainsFunc(p.All, func(peer *Peer) bool {
		at, known := peer.absentAt()
		return !peer.Absent && (peer.Suspect() || peer.late() || peer.Unanswered || !known || !p.listed.Before(at))
	})
}

// ShortestTimeout returns the shortest of this member's timeout and those of the peers that it has
// yet to judge.
func (p *Peers) ShortestTimeout(own time.Duration) time.Duration {
	const floor = 10 * time.Millisecond // the least that a Config allows
	for _, peer := range p.All {
		if !peer.Absent {
			own = min(own, max(peer.Timeout, floor))
		}
	}
	return own
}

// Successor returns the peer after a member in the ring of IDs, or nil. Each member watches its
// successor, so each is watched though none reads the whole group. Peers with a session come first,
// since it is their silence that must be noticed within a poll.
func (p *Peers) Successor(id string) *Peer {
	at, _ := p.find(id)
	var fallback *Peer
	for i := range p.All {
		peer := p.All[(at+i)%len(p.All)]
		if peer.SessionTimeout > 0 && !peer.Absent {
			return peer
		}
		fallback = cmp.Or(fallback, peer)
	}
	return fallback
}
