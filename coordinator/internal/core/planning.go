package core

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/membership"
	"github.com/metastore/metastore/coordinator/internal/ownership"
	"github.com/metastore/metastore/internal/member"
)

// A verdict that has said the same for this many polls is no passing stage of a hand-over.
const persistentPolls = 3

// advancePlan turns a survey whose reads are in into a plan. That is a call of its own, so that a
// large group's plan holds up no deadline.
func (m *Machine) advancePlan() {
	s := &m.survey
	if !s.busy || s.planning || s.reads > 0 || !s.failed && !m.topics.complete() {
		return
	}
	if s.failed {
		m.endSurvey()
		return
	}
	view := membership.View{
		Members: append(m.others(), m.self()), Self: m.cfg.AgentID(), Resuming: m.owned.Resuming(),
		Topics: m.topics.existing(), Placement: s.placement, Leases: s.leases, LeasesListed: s.leasesListed,
	}
	slices.SortFunc(view.Members, func(a, b member.Member) int { return cmp.Compare(a.ID, b.ID) })
	if s.joined && m.stillArriving(view.Members, s.began) {
		s.verdict.Settled = false
		m.endSurvey()
		return
	}
	asOf, version := m.now(), m.topics.version
	s.planning = true
	query(m, OpPlan, 0, func(context.Context, *metastore.Store) (membership.Verdict, error) {
		return view.Judge(), nil
	}, func(verdict membership.Verdict, _ error) {
		switch s.planning = false; {
		case m.leaving.begun:
		case version != m.topics.version: // it is planned again
		case verdict.NeedsLeases && s.joined:
			m.listLeases()
		default:
			m.endSurvey()
			m.follow(view, verdict, asOf)
		}
	})
}

func (m *Machine) endSurvey() {
	s := &m.survey
	if s.busy, s.took, s.leases = false, m.now().Sub(s.began), nil; !s.failed {
		s.failingSince = time.Time{}
	}
}

// since keeps the time from which a condition has held without a break, and reports whether that is long.
func (m *Machine) since(from *time.Time, holds bool) (persistent bool) {
	if !holds {
		*from = time.Time{}
	} else if from.IsZero() {
		*from = m.now()
	}
	return holds && m.now().Sub(*from) >= persistentPolls*m.cfg.PollInterval
}

// follow acts on a verdict.
func (m *Machine) follow(view membership.View, verdict membership.Verdict, asOf time.Time) {
	s := &m.survey
	for _, sentence := range verdict.Unhonoured {
		if s.joined && !slices.Contains(s.verdict.Unhonoured, sentence) {
			m.log(slog.LevelWarn, "not honoured", slog.String("what", sentence))
		}
	}
	if verdict.Aside != m.presence.aside {
		m.presence.aside = verdict.Aside
		m.announce()
	}
	if !s.joined {
		m.joining.scouted = true
		return
	}
	if s.verdict = verdict; !m.beats.Joined() {
		return
	}
	// While an announcement is out of date, so may be the plan, and no handler is stopped on its word.
	keep := !m.since(&s.contestedSince, verdict.Contested) && verdict.Contested
	if stopped := m.owned.SetTarget(m.now(), m.units(view, verdict), asOf, keep); stopped > 0 {
		m.log(slog.LevelInfo, "handing partitions over", slog.Int("count", stopped), slog.Int("members", len(view.Members)))
	}
	// A member that should have handed something over may be resting, and have missed a notification.
	if m.since(&s.waitingSince, verdict.Waiting) {
		s.waitingSince, m.group.toSend = m.now(), true
	}
}

// units groups a verdict's partitions by handler.
func (m *Machine) units(view membership.View, verdict membership.Verdict) (units []ownership.Unit) {
	byNumber := map[int32]int{}
	for _, p := range verdict.Target {
		topic := view.Topics[p.Topic]
		fence := metastore.Fence{LeaseKey: metastore.LeaseKey{Topic: topic.Name, Partition: p.Number, ConsumerGroup: m.cfg.ConsumerGroup}, TopicID: topic.ID}
		if at, known := byNumber[p.Number]; known {
			units[at] = append(units[at], fence)
			continue
		}
		if m.cfg.CoPartitioned {
			byNumber[p.Number] = len(units)
		}
		units = append(units, ownership.Unit{fence})
	}
	return units
}
