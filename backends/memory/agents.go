package memory

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

func (b *backend) RegisterAgent(_ context.Context, info metastore.AgentInfo) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.now()
	for id, other := range b.agents {
		if info.Address == "" || other.Address != info.Address || id == info.ID {
			continue
		}
		if driver.AgentLive(other.AgentInfo, now) {
			return driver.AddressTaken(info.Address, id)
		}
		delete(b.agents, id)
	}
	stored := b.agents[info.ID]
	b.agents[info.ID] = agent{driver.Heartbeat(info, stored.AgentInfo, now), cmp.Or(stored.incarnation, driver.NewIncarnation())}
	return nil
}

func (b *backend) GetAgent(_ context.Context, id string) (metastore.AgentInfo, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a, ok := b.agents[id]
	if !ok {
		return metastore.AgentInfo{}, driver.NoAgent(id)
	}
	return a.AgentInfo, nil
}

func (b *backend) ListAgents(_ context.Context, filter metastore.AgentFilter) ([]metastore.AgentInfo, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.now()
	var agents []metastore.AgentInfo
	for _, id := range slices.Sorted(maps.Keys(b.agents)) {
		if info := b.agents[id].AgentInfo; driver.AgentMatches(filter, info, now) {
			agents = append(agents, info)
		}
	}
	return agents, nil
}

// DeregisterAgent touches no lease: without the incarnation, none of them is live.
func (b *backend) DeregisterAgent(_ context.Context, id string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.agents, id)
	return nil
}
