package coordinator

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/metastore/metastore"
)

// ownerCache holds Owner's answers. It is emptied whole, so none is older than a poll interval.
type ownerCache struct {
	sync.Mutex
	since  time.Time
	owners map[metastore.LeaseKey]metastore.AgentInfo
}

// Owner returns the agent that holds a partition, for routing a request to it, or
// [metastore.ErrNotFound] if none does. An owner is cached for PollInterval.
func (c *Coordinator) Owner(ctx context.Context, topic string, partition int32) (metastore.AgentInfo, error) {
	key, cache := c.key(topic, partition), &c.owners
	cache.Lock()
	if time.Since(cache.since) >= c.cfg.PollInterval {
		cache.since, cache.owners = time.Now(), map[metastore.LeaseKey]metastore.AgentInfo{}
	}
	owners := cache.owners // a slow answer goes into the map of its own time
	owner, cached := owners[key]
	cache.Unlock()
	if !cached {
		lease, err := c.store.GetPartitionLease(ctx, key)
		if err == nil {
			owner, err = c.store.GetAgent(ctx, lease.LeaderAgentID)
		}
		if err != nil {
			return metastore.AgentInfo{}, err
		}
		cache.Lock()
		owners[key] = owner
		cache.Unlock()
	}
	owner.Metadata = maps.Clone(owner.Metadata)
	return owner, nil
}
