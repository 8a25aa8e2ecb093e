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

// firstSweep spares a process that runs only for a moment the list of every agent.
const firstSweep = time.Minute

// reaping deregisters members that are long gone. The first member of each group does it: for its own
// group from its surveys, and for groups that no longer run from a rare list of every agent.
type reaping struct {
	group, everyone membership.Reaper
	sweeps, calls   series
	gone            []metastore.AgentInfo
}

func (r *reaping) forget() {
	r.group.Forget()
	r.everyone.Forget()
	r.gone = nil
}

// found takes a list's members to reap, unless it is still at work on the last.
func (r *reaping) found(gone []metastore.AgentInfo) {
	if len(r.gone) == 0 {
		r.gone = gone
	}
}

func (m *Machine) advanceReaping() {
	r := &m.reaping
	first := !slices.ContainsFunc(m.peers.All, func(p *membership.Peer) bool { return !p.Absent && !p.FirstRelease && p.ID < m.cfg.AgentID() })
	if !first || !m.inGroup(m.now()) {
		r.gone = nil
		return
	}
	if sent := m.now(); m.reached(m.beats.JoinedAt.Add(firstSweep)) && r.sweeps.begin(m) {
		query(m, "ListAgents", time.Minute, func(ctx context.Context, store *metastore.Store) ([]metastore.AgentInfo, error) {
			return store.ListAgents(ctx, metastore.AgentFilter{IncludeStale: true})
		}, func(agents []metastore.AgentInfo, err error) {
			if r.sweeps.end(m.now().Add(firstSweep)); err == nil {
				r.gone, r.sweeps.at = r.everyone.Listed(agents, sent, m.now()), m.now().Add(membership.ReapAfter)
			}
		})
	}
	if len(r.gone) > 0 && r.calls.begin(m) {
		agent := r.gone[0]
		r.gone = r.gone[1:]
		m.reap(agent)
	}
}

// reap deregisters a member unless it has a live lease, or has come back.
func (m *Machine) reap(agent metastore.AgentInfo) {
	done := func(err error) {
		if m.reaping.calls.end(m.now()); err != nil || len(m.reaping.gone) == 0 {
			m.reaping.calls.at = m.now().Add(time.Minute)
		}
	}
	reaped := func(err error) {
		if err != nil {
			done(err)
			return
		}
		m.log(slog.LevelInfo, "deregistered a member that is long gone", slog.String("member", agent.ID))
		// If it was its group's last, nobody else would remove the channels' records.
		group := agent.Metadata[member.KeyGroup]
		m.notify(member.FreeChannel(group), "", m.readTimeout(), func(error) {})
		m.notify(member.GroupChannel(group), "", m.readTimeout(), func(error) { done(nil) })
	}
	filter := metastore.LeaseFilter{AgentID: agent.ID}
	if !m.cfg.IndexedLeases {
		filter.ConsumerGroup = new(agent.Metadata[member.KeyGroup])
	}
	query(m, "ListPartitionLeases", time.Minute, func(ctx context.Context, store *metastore.Store) ([]metastore.PartitionLease, error) {
		return store.ListPartitionLeases(ctx, filter)
	}, func(leases []metastore.PartitionLease, err error) {
		// A session that has been silent this long has run out, whatever its leases say.
		if gone, _ := member.Parse(agent); err != nil || len(leases) > 0 && (gone.SessionTimeout == 0 || gone.SessionTimeout > membership.ReapAfter) {
			done(err)
			return
		}
		write(m, "ExpireAgent", m.readTimeout(), func(ctx context.Context, store *metastore.Store) error {
			err := store.ExpireAgent(ctx, agent)
			if errors.Is(err, errors.ErrUnsupported) {
				err = store.DeregisterAgent(ctx, agent.ID)
			}
			return err
		}, reaped)
	})
}
