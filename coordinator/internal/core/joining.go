package core

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/membership"
	"github.com/metastore/metastore/internal/member"
)

// joining is what a member does before it registers, and before its first claim.
type joining struct {
	// checked is set once it is known whether the backend keeps sessions, and scouted once the group
	// has been read and planned, so that the first announcement is right.
	checked, scouted bool
	calls            series
	// earlierRun is an agent to deregister first.
	earlierRun string
	// addressTaken is set from a refusal of the member's address until its holder is known, and
	// takenSince is when the refusals began.
	addressTaken bool
	takenSince   time.Time

	// Instances tend to start together, and the first would start handlers for everything only to end
	// most. So in a group where nobody holds anything, claims wait until it stops growing.
	arriving bool
	members  int
	grewAt   time.Time
}

func (j *joining) mayRegister() bool {
	return j.checked && j.scouted && j.earlierRun == "" && !j.addressTaken
}

func (m *Machine) advanceJoining() {
	j := &m.joining
	if m.leaving.begun || j.checked && j.earlierRun == "" && !j.addressTaken || !j.calls.begin(m) {
		return
	}
	done := func(what string, err error) bool {
		if j.calls.end(m.now()); err != nil {
			j.calls.at = m.now().Add(m.cfg.RetryDelay())
			m.warn(what, err)
		}
		return err == nil
	}
	switch timeout, earlier := m.readTimeout(), j.earlierRun; {
	case !j.checked:
		query(m, "ReadClock", timeout, func(ctx context.Context, store *metastore.Store) (time.Time, error) {
			return store.ReadClock(ctx)
		}, func(_ time.Time, err error) {
			if errors.Is(err, errors.ErrUnsupported) {
				m.log(slog.LevelInfo, "the backend keeps no sessions, so leases last SessionTimeout")
				m.cfg.LeaseTTL, m.cfg.SessionTimeout, err = m.cfg.SessionTimeout, 0, nil
				m.owned.Timings = m.cfg.Timings
			}
			j.checked = done("asking the store about sessions", err)
		})
	case earlier != "":
		m.log(slog.LevelInfo, "deregistering an earlier run", slog.String("earlier", earlier))
		write(m, "DeregisterAgent", timeout, func(ctx context.Context, store *metastore.Store) error {
			return store.DeregisterAgent(ctx, earlier)
		}, func(err error) {
			if done("deregistering an earlier run", err) {
				j.earlierRun = ""
				m.peers.Remove(earlier)
			}
		})
	default:
		query(m, "ListAgents", timeout, func(ctx context.Context, store *metastore.Store) ([]metastore.AgentInfo, error) {
			return store.ListAgents(ctx, metastore.AgentFilter{IncludeStale: true})
		}, func(agents []metastore.AgentInfo, err error) {
			if done("looking up who has the address", err) {
				m.addressHolders(agents)
			}
		})
	}
}

// competesWith reports whether another member wants any of the same partitions in the same group.
func (m *Machine) competesWith(other member.Member) bool {
	return other.ConsumerGroup == m.cfg.ConsumerGroup && other.AgentGroup == m.cfg.Agent.AgentGroup && slices.ContainsFunc(m.cfg.Topics, other.Names)
}

// addressHolders decides what to do about a refused address. A coordinator that does other work is
// taken to be in the same process, and the two share the address. Any other holder must give it up.
func (m *Machine) addressHolders(agents []metastore.AgentInfo) {
	j := &m.joining
	for _, agent := range agents {
		if holder, ok := member.Parse(agent); ok && agent.Address == m.cfg.Agent.Address && !m.competesWith(holder) {
			m.presence.sharesAddress = true
			m.beats.Change(true)
		}
	}
	j.addressTaken = false
}

// addressRefused notes a heartbeat that was refused because of the member's address.
func (m *Machine) addressRefused(beat membership.Heartbeat, err error) {
	switch j := &m.joining; {
	case m.presence.sharesAddress:
	case j.takenSince.IsZero():
		j.takenSince, j.addressTaken = m.now(), true
	case beat.Sent.Sub(j.takenSince) > metastore.HeartbeatTimeout: // a holder that had crashed is stale by now
		m.leave(err)
	}
}

// scout takes the list of the group that a member reads before it registers.
func (m *Machine) scout() {
	j := &m.joining
	j.arriving, j.members = true, 0
	for _, peer := range m.peers.All {
		if peer.AgentGroup != m.cfg.Agent.AgentGroup {
			continue
		}
		namesake := peer.Name == m.cfg.Agent.ID
		if namesake && peer.Address != "" && peer.Address == m.cfg.Agent.Address && m.competesWith(peer.Member) && m.beats.Acked.Number == 0 {
			j.earlierRun = peer.ID
			continue
		}
		if namesake {
			m.presence.run = max(m.presence.run, peer.Run+1)
		}
		j.arriving = j.arriving && !slices.ContainsFunc(peer.Topics, func(t member.Topic) bool { return t.Count > 0 })
	}
}

// stillArriving takes a survey's members, and reports whether the first claim must wait for more.
func (m *Machine) stillArriving(members []member.Member, sent time.Time) bool {
	j := &m.joining
	if !j.arriving {
		return false
	}
	behind := func(other member.Member) bool {
		return slices.ContainsFunc(members, func(namesake member.Member) bool { return namesake.Name == other.Name && namesake.Run > other.Run })
	}
	if len(members) > j.members || slices.ContainsFunc(members, behind) {
		j.members, j.grewAt = len(members), m.now()
	}
	j.arriving = sent.Before(j.grewAt.Add(m.cfg.JoinPollInterval())) && sent.Before(m.beats.JoinedAt.Add(m.cfg.PollInterval))
	return j.arriving
}
