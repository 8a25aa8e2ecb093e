package coordinator

import (
	"context"
	"slices"
	"time"

	"github.com/metastore/metastore"
)

const (
	// reapAfter is how long a member must have been stale before it is deregistered.
	reapAfter = 10 * time.Minute
	// rarely spaces the checks and warnings that need not follow every poll.
	rarely = time.Minute
)

// audit releases the leases in the member's name that it is not working on. It looks once in a TTL.
// After an acquire of unknown outcome, which may apply late, it looks at doubling intervals.
func (p *poller) audit(ctx context.Context) error {
	p.mu.Lock()
	sinceDoubt := p.audited.Sub(p.doubted)
	p.mu.Unlock()
	if time.Since(p.audited) < min(sinceDoubt, p.cfg.LeaseTTL) {
		return nil
	}
	began := time.Now()
	leases, err := p.store.ListPartitionLeases(ctx, metastore.LeaseFilter{AgentID: p.id})
	if err == nil {
		p.audited = began
		p.releaseStrays(leases)
	}
	return err
}

// releaseStrays is safe only between the poller's claims: during one, a new lease would look stray.
func (p *poller) releaseStrays(leases []metastore.PartitionLease) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, lease := range leases {
		if lease.LeaderAgentID == p.id {
			p.retireIfStray(lease)
		}
	}
}

// reap deregisters the group's members that are long stale and hold no live lease.
func (p *poller) reap(ctx context.Context, agents []metastore.AgentInfo, now time.Time) error {
	if time.Since(p.reaped) < rarely {
		return nil
	}
	for _, agent := range agents {
		if !p.inGroup(agent) || now.Sub(agent.LastHeartbeat) < metastore.HeartbeatTimeout+reapAfter {
			continue
		}
		p.reaped = time.Now()
		leases, err := p.store.ListPartitionLeases(ctx, metastore.LeaseFilter{AgentID: agent.ID})
		if err == nil && len(leases) == 0 {
			p.log.Info("deregistering a member that is long gone", "member", agent.ID)
			err = p.store.DeregisterAgent(ctx, agent.ID)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// warnOfRivals logs a group that differs only in AgentGroup, and so wants the same leases.
func (p *poller) warnOfRivals(agents []metastore.AgentInfo, now time.Time) {
	if time.Since(p.warnedOfRivalsAt) < rarely {
		return
	}
	for _, agent := range agents {
		if !p.competes(agent) || p.inGroup(agent) || !active(agent, now) {
			continue
		}
		for topic := range parseMember(agent).held {
			if slices.Contains(p.cfg.Topics, topic) {
				p.log.Warn("another AgentGroup competes for the same leases; give each its own ConsumerGroup",
					"topic", topic, "other_agent", agent.ID, "other_agent_group", agent.AgentGroup)
				p.warnedOfRivalsAt = time.Now()
				return
			}
		}
	}
}
