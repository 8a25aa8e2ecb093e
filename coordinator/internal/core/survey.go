package core

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/membership"
	"github.com/metastore/metastore/coordinator/internal/schedule"
	"github.com/metastore/metastore/internal/member"
	"github.com/metastore/metastore/internal/optional"
)

// longestRest is the longest that a member goes without reading its whole group.
const longestRest = 30 * time.Second

// survey is a reading of the whole group, and the plan that follows from it.
type survey struct {
	// requested asks for one as soon as may be.
	requested bool
	// busy lasts from its first read to its verdict. reads are under way, and planning is the rest.
	busy, planning bool
	reads          int
	failed         bool
	began          time.Time
	took           time.Duration
	// joined says whether the member was registered when it began.
	joined   bool
	patience schedule.Patience

	placement    metastore.Placement
	placementAt  time.Time // when to ask again a store that has none
	leases       []metastore.PartitionLease
	leasesListed bool

	verdict membership.Verdict
	// These are zero unless every verdict since then has said so, or every survey has failed.
	contestedSince, waitingSince, failingSince time.Time
	warnedOfRivalAt                            time.Time
}

func (m *Machine) readTimeout() time.Duration { return m.survey.patience.Timeout(m.cfg.Timings) }

// resting reports whether the member can rely on notifications and on watching one peer, rather than
// read the whole group at each poll.
func (m *Machine) resting() bool {
	return m.survey.verdict.Settled && !m.survey.failed && m.group.listening(m) && !m.peers.Overdue() &&
		!slices.ContainsFunc(m.peers.All, func(p *membership.Peer) bool { return p.Unheard && !p.Absent })
}

func (m *Machine) surveyDue() bool {
	s := &m.survey
	// Surveys are spaced by their cost, so that a burst of changes in a large group makes few of them.
	spacing := min(m.cfg.PollInterval, s.took+time.Duration(len(m.peers.All))*2*time.Millisecond)
	if s.failed {
		spacing = min(m.cfg.PollInterval, m.cfg.RetryDelay())
	}
	if s.busy || !m.joining.checked || m.joining.scouted && !m.beats.Joined() || !m.reached(s.began.Add(spacing)) {
		return false
	}
	rest := min(longestRest, m.cfg.MemberTimeout())
	if m.cfg.SessionTimeout == 0 {
		rest = m.cfg.MemberTimeout() / 2
	}
	for _, peer := range m.peers.All {
		if !peer.Absent && peer.SessionTimeout == 0 {
			rest = min(rest, peer.Timeout/2)
		}
	}
	if rest = max(rest, m.cfg.PollInterval); !m.resting() {
		rest = m.cfg.PollInterval
	}
	return s.requested || m.reached(s.began.Add(rest)) || m.peers.AbsenceDue(&m.tick) ||
		m.joining.arriving && !s.failed && m.reached(m.joining.grewAt.Add(m.cfg.JoinPollInterval()))
}

func (m *Machine) advanceSurvey() {
	if !m.surveyDue() {
		return
	}
	s, group, acked := &m.survey, m.cfg.ConsumerGroup, m.beats.Acked
	s.requested, s.busy, s.failed, s.began, s.joined = false, true, false, m.now(), m.beats.Joined()
	s.leases, s.leasesListed = nil, false
	surveyRead(m, "FindAgents", func(ctx context.Context, store *metastore.Store) ([]metastore.AgentInfo, error) {
		return store.FindAgents(ctx, member.KeyGroup, group)
	}, func(agents []metastore.AgentInfo, err error) error {
		if err == nil {
			m.groupListed(agents, acked)
		}
		return err
	})
	if m.now().Before(s.placementAt) {
		return
	}
	surveyRead(m, "GetPlacement", func(ctx context.Context, store *metastore.Store) (metastore.Placement, error) {
		return store.GetPlacement(ctx, &group)
	}, func(placement metastore.Placement, err error) error {
		unordered := optional.Missing(err)
		if unordered {
			if s.placementAt.IsZero() && !errors.Is(err, errors.ErrUnsupported) {
				m.log(slog.LevelWarn, "drains and pins cannot be read, and so are not honoured", slog.Any("error", err))
			}
			s.placementAt, err = m.now().Add(longestRest), nil
		}
		if p, drained := &m.presence, slices.Contains(placement.Drains, m.cfg.Agent.ID); err == nil {
			if s.placement = placement; unordered != p.unordered || drained != p.drained {
				p.unordered, p.drained = unordered, drained
				m.announce()
			}
		}
		return err
	})
}

// surveyRead makes one of a survey's reads. If take returns an error, the survey fails.
func surveyRead[T any](m *Machine, op string, do func(context.Context, *metastore.Store) (T, error), take func(T, error) error) {
	s, sent := &m.survey, m.now()
	s.reads++
	query(m, op, m.readTimeout(), do, func(result T, err error) {
		s.reads--
		s.patience.Note(m.now().Sub(sent))
		if err := take(result, err); err != nil {
			m.failSurvey(err)
		}
	})
}

func (m *Machine) failSurvey(err error) {
	s := &m.survey
	if !s.failed {
		m.warn("polling", err)
	}
	if s.failed = true; s.failingSince.IsZero() {
		s.failingSince = s.began
	}
}

func (m *Machine) groupListed(agents []metastore.AgentInfo, acked membership.Heartbeat) {
	s, id := &m.survey, m.cfg.AgentID()
	var self *metastore.AgentInfo
	if at := slices.IndexFunc(agents, func(a metastore.AgentInfo) bool { return a.ID == id }); at >= 0 {
		self, agents = &agents[at], slices.Concat(agents[:at], agents[at+1:])
	}
	if s.joined {
		m.sawSelf(self, s.began, acked)
	}
	// A newcomer cannot trust timestamps, and waits to hear from those who are alive.
	if arrivals := m.peers.Listed(agents, m.reading(s.began)); arrivals && m.beats.Joined() {
		m.beats.Change(false)
	}
	m.reaping.found(m.reaping.group.Listed(agents, s.began, m.now()))
	if !s.joined {
		m.scout()
		return
	}
	for _, peer := range m.peers.All {
		if peer.Absent || peer.Leaving {
			continue
		}
		if peer.AgentGroup != m.cfg.Agent.AgentGroup {
			m.warnOfRival(peer)
		} else if peer.Name == m.cfg.Agent.ID && peer.Run > m.presence.run {
			m.presence.run = peer.Run
			m.announce()
		}
	}
}

// warnOfRival logs a group that differs only in AgentGroup, and so wants the same leases.
func (m *Machine) warnOfRival(rival *membership.Peer) {
	if at := slices.IndexFunc(m.cfg.Topics, rival.Names); at >= 0 && m.now().Sub(m.survey.warnedOfRivalAt) >= time.Minute {
		m.survey.warnedOfRivalAt = m.now()
		m.log(slog.LevelWarn, "another AgentGroup competes for the same leases; give each its own ConsumerGroup",
			slog.String("topic", m.cfg.Topics[at]), slog.String("other_agent", rival.ID), slog.String("other_agent_group", rival.AgentGroup))
	}
}

// others returns the peers that get a share.
func (m *Machine) others() (members []member.Member) {
	for _, peer := range m.peers.All {
		if peer.AgentGroup == m.cfg.Agent.AgentGroup && !peer.Absent && !peer.Leaving && peer.ID != m.joining.earlierRun {
			members = append(members, peer.Member)
		}
	}
	return members
}

// listLeases adds the group's leases to the survey, for members whose records do not say which they hold.
func (m *Machine) listLeases() {
	s := &m.survey
	s.leasesListed = true
	for _, filter := range m.leaseFilters(m.topics.wanted, "") {
		surveyRead(m, "ListPartitionLeases", func(ctx context.Context, store *metastore.Store) ([]metastore.PartitionLease, error) {
			return store.ListPartitionLeases(ctx, filter)
		}, func(leases []metastore.PartitionLease, err error) error {
			s.leases = append(s.leases, leases...)
			return err
		})
	}
}

// leaseFilters selects the consumer group's leases on some topics.
func (m *Machine) leaseFilters(names []string, agentID string) (filters []metastore.LeaseFilter) {
	if m.topics.listIsCheaper(len(names)) {
		names = []string{""}
	}
	for _, name := range names {
		filters = append(filters, metastore.LeaseFilter{Topic: name, ConsumerGroup: new(m.cfg.ConsumerGroup), AgentID: agentID})
	}
	return filters
}
