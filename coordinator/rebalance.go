package coordinator

import (
	"context"
	"slices"

	"github.com/metastore/metastore"
)

// shed stops the handlers of vanished topics and those beyond the member's share, going by the
// members' own counts. It reports whether the member is short of its share.
func (p *poller) shed(v view) (short bool) {
	working := map[string][]*Assignment{}
	p.mu.Lock()
	v.members[v.self].held = p.holdings()
	for key, a := range p.assigned {
		if v.topics[key.Topic].ID != a.fence.TopicID {
			a.unhold(ErrLeaseLost)
		} else if a.ctx.Err() == nil {
			working[key.Topic] = append(working[key.Topic], a)
		}
	}
	p.mu.Unlock()

	for pool, i := range v.ownPools() {
		var mine []*Assignment
		for _, topic := range pool.topics {
			mine = append(mine, working[topic]...)
		}
		if short = short || len(mine) < pool.share[i]; len(mine) <= pool.share[i] {
			continue
		}
		slices.SortFunc(mine, func(a, b *Assignment) int { return interleaved(a.fence.LeaseKey, b.fence.LeaseKey) })
		for _, a := range mine[pool.share[i]:] {
			a.stop(ErrRebalanced)
		}
		p.log.Info("handing partitions over", "count", len(mine)-pool.share[i], "members", len(v.members))
	}
	return short
}

// claimRounds is how often one poll tries, when others take the keys that it picked.
const claimRounds = 3

// fill claims free partitions up to the member's share, going by the leases themselves.
func (p *poller) fill(ctx, reading context.Context, v view) error {
	for range claimRounds {
		taken, err := p.readLeases(reading, v)
		if err != nil {
			return err
		}
		var picked []metastore.LeaseKey
		for pool, i := range v.ownPools() {
			picked = append(picked, pool.pick(i, p.freeKeys(pool, v, taken))...)
		}
		claiming, cancel := context.WithTimeout(ctx, p.cfg.LeaseTTL)
		started, err := p.claim(claiming, picked)
		cancel()
		if started > 0 {
			p.log.Info("took partitions", "count", started, "members", len(v.members))
		}
		if err != nil || started == len(picked) {
			break // acquire has reported a failure
		}
	}
	return nil
}

// readLeases replaces the members' counts on this member's topics with what the leases say, and
// marks the partitions that are taken.
func (p *poller) readLeases(ctx context.Context, v view) (taken map[string][]bool, err error) {
	byID := make(map[string]member, len(v.members))
	for _, m := range v.members {
		byID[m.ID] = m
	}
	taken = map[string][]bool{}
	var filters []metastore.LeaseFilter
	for _, name := range p.cfg.Topics {
		if topic, exists := v.topics[name]; exists {
			taken[name] = make([]bool, topic.PartitionCount)
			filters = append(filters, metastore.LeaseFilter{Topic: name, ConsumerGroup: &p.cfg.ConsumerGroup})
			for _, m := range v.members {
				if _, names := m.held[name]; names {
					m.held[name] = 0
				}
			}
		}
	}
	if len(filters) > fewTopics {
		filters = []metastore.LeaseFilter{{ConsumerGroup: &p.cfg.ConsumerGroup}}
	}
	for _, filter := range filters {
		leases, err := p.store.ListPartitionLeases(ctx, filter)
		if err != nil {
			return nil, err
		}
		p.releaseStrays(leases)
		for _, lease := range leases {
			if int(lease.Partition) < len(taken[lease.Topic]) {
				taken[lease.Topic][lease.Partition] = true
				if _, names := byID[lease.LeaderAgentID].held[lease.Topic]; names {
					byID[lease.LeaderAgentID].held[lease.Topic]++
				}
			}
		}
	}
	return taken, nil
}

func (p *poller) freeKeys(pool *pool, v view, taken map[string][]bool) (free []metastore.LeaseKey) {
	p.mu.Lock()
	for _, topic := range pool.topics {
		for partition := range v.topics[topic].PartitionCount {
			if key := p.key(topic, partition); !taken[topic][partition] && !p.busy(key) {
				free = append(free, key)
			}
		}
	}
	p.mu.Unlock()
	slices.SortFunc(free, interleaved)
	return free
}
