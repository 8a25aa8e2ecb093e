package sqlite

import (
	"context"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/rules"
)

func (b *backend) AcquirePartitionLease(ctx context.Context, key metastore.LeaseKey, agentID string, ttl time.Duration) (lease metastore.PartitionLease, err error) {
	err = b.write(ctx, func(tx *txn) error {
		caller, err := tx.Incarnation(tx.ctx, agentID)
		if err == nil {
			lease, err = tx.acquire(key, agentID, caller, ttl)
		}
		return err
	})
	return lease, err
}

func (tx *txn) acquire(key metastore.LeaseKey, agentID string, caller rules.Incarnation, ttl time.Duration) (metastore.PartitionLease, error) {
	last, err := tx.Lease(tx.ctx, key)
	if err != nil {
		return metastore.PartitionLease{}, err
	}
	next, err := rules.Acquire(last.Claim(agentID, caller, ttl), last.Term, last.Holder, last.Now)
	if err != nil {
		return metastore.PartitionLease{}, err
	}
	if next.Epoch == last.Epoch { // a renewal leaves the index on the holder alone
		_, err = tx.exec(`UPDATE partition_leases SET lease_expires_at = $4 WHERE `+leaseRow,
			key.Topic, key.ConsumerGroup, key.Partition, next.ExpiresAt.UnixMilli())
		return next.PartitionLease, err
	}
	_, err = tx.exec(`
REPLACE INTO partition_leases (topic, consumer_group, partition_id, leader_agent_id, agent_incarnation, epoch, acquired_at, lease_expires_at)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
		key.Topic, key.ConsumerGroup, key.Partition, agentID, int64(caller), next.Epoch, next.AcquiredAt.UnixMilli(), next.ExpiresAt.UnixMilli())
	return next.PartitionLease, err
}

const leaseRow = `topic = $1 AND consumer_group = $2 AND partition_id = $3`

func (b *backend) ReleasePartitionLease(ctx context.Context, lease metastore.PartitionLease) error {
	return b.write(ctx, func(tx *txn) error {
		_, err := tx.fenced(lease.LeaseKey, lease.Fence(),
			`UPDATE partition_leases SET leader_agent_id = '', agent_incarnation = 0, lease_expires_at = 0 WHERE `+leaseRow,
			lease.Topic, lease.ConsumerGroup, lease.Partition)
		return err
	})
}
