package sqlstore

import (
	"context"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/rules"
)

// Lease is all that decides a call on one lease key, from one snapshot.
type Lease struct {
	// Term has its key and TopicID even if never granted.
	rules.Term
	Holder    rules.Incarnation
	BaseEpoch int64
	Now       time.Time
}

// Claim returns an agent's claim on the lease.
func (l Lease) Claim(agentID string, caller rules.Incarnation, ttl time.Duration) rules.Claim {
	return rules.Claim{Key: l.LeaseKey, TopicID: l.TopicID, BaseEpoch: l.BaseEpoch, AgentID: agentID, Incarnation: caller, TTL: ttl}
}

// LeaseColumns are what LeaseScanner reads after the key's topic, group and partition: from a
// topic t, a lease l that may be absent, and its holder a.
const LeaseColumns = `t.topic_id, t.base_epoch, coalesce(l.epoch, 0), coalesce(l.leader_agent_id, ''),
       coalesce(l.agent_incarnation, 0), coalesce(l.acquired_at, 0), coalesce(l.lease_expires_at, 0),
       coalesce((SELECT a.incarnation FROM {schema}agents a WHERE a.agent_id = l.leader_agent_id), 0), {read_time}`

// LeaseScanner returns a scanner of a key and LeaseColumns. Call it before the query.
func (r Reader) LeaseScanner() func(Rows) (Lease, error) {
	clock := r.Clock()
	return func(rows Rows) (l Lease, err error) {
		var incarnation, acquired, expires, holder, now int64
		err = rows.Scan(&l.Topic, &l.ConsumerGroup, &l.Partition, &l.TopicID, &l.BaseEpoch, &l.Epoch, &l.LeaderAgentID,
			&incarnation, &acquired, &expires, &holder, &now)
		l.Incarnation, l.Holder = rules.Incarnation(incarnation), rules.Incarnation(holder)
		l.AcquiredAt, l.ExpiresAt, l.Now = Time(acquired), Time(expires), clock(now)
		return l, err
	}
}

// Lease reads the state of a key, or ErrNotFound if it has no partition.
func (r Reader) Lease(ctx context.Context, key metastore.LeaseKey) (Lease, error) {
	return One(ctx, r.Query, r.LeaseScanner(), rules.ErrNoPartition, `
SELECT t.name, CAST($2 AS TEXT), CAST($3 AS INT8), `+LeaseColumns+`
FROM {schema}topics t
LEFT JOIN {schema}partition_leases l ON l.topic = $1 AND l.consumer_group = $2 AND l.partition_id = $3
WHERE t.name = $1 AND NOT t.deleting AND t.partition_count > $3`, key.Topic, key.ConsumerGroup, key.Partition)
}

// CheckFence says why a write guarded by key would be refused now, if it would.
func (r Reader) CheckFence(ctx context.Context, key metastore.LeaseKey, fence metastore.Fence) error {
	lease, err := r.Lease(ctx, key)
	if err != nil {
		return err
	}
	return rules.CheckFence(fence, lease.TopicID, lease.Epoch)
}

// Incarnation reads an agent's incarnation, or ErrNotFound.
func (r Reader) Incarnation(ctx context.Context, agentID string) (rules.Incarnation, error) {
	incarnation, err := One(ctx, r.Query, Value[int64], nil, `SELECT incarnation FROM {schema}agents WHERE agent_id = $1`, agentID)
	if err == nil && incarnation == 0 {
		err = rules.NoAgent(agentID)
	}
	return rules.Incarnation(incarnation), err
}

// GetPartitionLease implements metastore.MetadataStore.
func (r Reader) GetPartitionLease(ctx context.Context, key metastore.LeaseKey) (metastore.PartitionLease, error) {
	lease, err := r.Lease(ctx, key)
	if err == nil && !lease.Live(lease.Holder, lease.Now) {
		return metastore.PartitionLease{}, rules.ErrNoLease
	}
	return lease.PartitionLease, err
}

// ListPartitionLeases implements metastore.MetadataStore.
func (r Reader) ListPartitionLeases(ctx context.Context, filter metastore.LeaseFilter) ([]metastore.PartitionLease, error) {
	var where conditions
	where.equalUnlessEmpty("l.topic", filter.Topic)
	where.equalUnlessEmpty("l.leader_agent_id", filter.AgentID)
	if filter.ConsumerGroup != nil {
		where.equal("l.consumer_group", *filter.ConsumerGroup)
	}
	scan := r.LeaseScanner()
	leases, err := Collect(ctx, r.Query, func(rows Rows) (metastore.PartitionLease, error) {
		l, err := scan(rows)
		if lease, ok := l.Listed(filter, l.Holder, l.Now); ok {
			return lease, err
		}
		return metastore.PartitionLease{}, err
	}, `
SELECT l.topic, l.consumer_group, l.partition_id, `+LeaseColumns+`
FROM {schema}partition_leases l JOIN {schema}topics t ON t.name = l.topic
WHERE NOT t.deleting`+where.text+`
ORDER BY l.topic, l.consumer_group, l.partition_id`, where.args...)
	return rules.Granted(leases), err
}
