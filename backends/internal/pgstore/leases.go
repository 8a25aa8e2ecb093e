package pgstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/batch"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

// LeaseStatements work on many keys at once, given in key order as the arrays $1 of topics, $2 of
// groups and $3 of partitions. Where there are more arguments, $4 is the handle's clock, $5 the
// agent and $6 the TTL in milliseconds.
type LeaseStatements struct {
	// Renew extends the keys that are live and the agent's. It returns for each its topic, group,
	// partition, epoch, acquired_at, lease_expires_at and topic_id.
	Renew string
	// RenewOne, if not empty, is Renew for a single key, whose $1 to $3 are no arrays.
	RenewOne string
	// Read selects each key that has a partition, with sqlstore.LeaseColumns.
	Read string
	// Seed gives each key that has a partition a row with epoch 0, unless it has a row. It is empty
	// where Grant needs no row.
	Seed string
	// Grant starts the next term on each key whose topic_id, epoch and lease_expires_at are still
	// those in the arrays $8, $9 and $10, if the agent's incarnation is still $7. It returns what
	// Renew does.
	Grant string
}

// claim is an agent's request for some keys, and what has come of it.
type claim struct {
	agentID string
	ttl     time.Duration
	keys    []metastore.LeaseKey       // sorted
	got     []metastore.PartitionLease // by key; zero if not acquired
	held    error                      // the last refusal by a holder
}

// AcquirePartitionLease implements metastore.MetadataStore.
func (b *Backend) AcquirePartitionLease(ctx context.Context, key metastore.LeaseKey, agentID string, ttl time.Duration) (metastore.PartitionLease, error) {
	c := claim{agentID: agentID, ttl: ttl, keys: []metastore.LeaseKey{key}, got: make([]metastore.PartitionLease, 1)}
	if err := b.acquire(ctx, &c); err != nil || c.got[0].Epoch != 0 {
		return c.got[0], err
	}
	return c.got[0], cmp.Or(c.held, driver.ErrNoPartition)
}

// AcquirePartitionLeases implements metastore.LeaseBatcher.
func (b *Backend) AcquirePartitionLeases(ctx context.Context, keys []metastore.LeaseKey, agentID string, ttl time.Duration) ([]metastore.PartitionLease, error) {
	return batch.InKeyOrder(keys, func(sorted []metastore.LeaseKey, got []metastore.PartitionLease) error {
		for from := 0; from < len(sorted); from += b.dialect.Batch {
			to := min(from+b.dialect.Batch, len(sorted))
			if err := b.acquire(ctx, &claim{agentID: agentID, ttl: ttl, keys: sorted[from:to], got: got[from:to]}); err != nil {
				return err
			}
		}
		return nil
	})
}

// acquire renews first, which is the common case and one round trip. The other keys are read and
// judged here, so that a refusal takes no lock, and then granted on condition that they have not
// changed.
func (b *Backend) acquire(ctx context.Context, c *claim) error {
	open := c.keys
	return driver.Retry(ctx, func() error {
		if err := b.renew(ctx, c, open); err != nil {
			return err
		}
		if open = c.lacking(open); len(open) == 0 {
			return nil
		}
		leases, err := sqlstore.Collect(ctx, b.run, b.LeaseScanner(), b.dialect.Leases.Read, keyArrays(open)...)
		if err != nil {
			return err
		}
		caller, err := b.Incarnation(ctx, c.agentID)
		if err != nil {
			return err
		}
		slices.SortFunc(leases, func(a, b sqlstore.Lease) int { return driver.CompareKeys(a.LeaseKey, b.LeaseKey) })
		var free []sqlstore.Lease
		open = nil
		for _, last := range leases {
			next, err := driver.Acquire(last.Claim(c.agentID, caller, c.ttl), last.Term, last.Holder, last.Now)
			if err != nil {
				c.held = err
				continue
			}
			if open = append(open, last.LeaseKey); next.Epoch != last.Epoch {
				free = append(free, last)
			}
		}
		if err := b.grant(ctx, c, caller, free); err != nil {
			return err
		}
		if open = c.lacking(open); len(open) > 0 {
			return driver.ErrAgain
		}
		return nil
	})
}

func (b *Backend) renew(ctx context.Context, c *claim, keys []metastore.LeaseKey) error {
	if one := b.dialect.Leases.RenewOne; one != "" && len(keys) == 1 {
		return b.store(ctx, c, one, []any{keys[0].Topic, keys[0].ConsumerGroup, keys[0].Partition})
	}
	return b.store(ctx, c, b.dialect.Leases.Renew, keyArrays(keys))
}

func (b *Backend) grant(ctx context.Context, c *claim, caller driver.Incarnation, free []sqlstore.Lease) error {
	var (
		keys, unseeded  []metastore.LeaseKey
		topicIDs        []string
		epochs, expires []int64
	)
	for _, last := range free {
		keys, topicIDs = append(keys, last.LeaseKey), append(topicIDs, last.TopicID)
		epochs, expires = append(epochs, last.Epoch), append(expires, last.ExpiresAt.UnixMilli())
		if last.Epoch == 0 {
			unseeded = append(unseeded, last.LeaseKey)
		}
	}
	if len(unseeded) > 0 && b.dialect.Leases.Seed != "" { // so that a first grant, too, has a row to lock before it reads the clock
		if _, err := b.exec(ctx, b.dialect.Leases.Seed, keyArrays(unseeded)...); err != nil {
			return err
		}
	}
	if len(keys) == 0 {
		return nil
	}
	return b.store(ctx, c, b.dialect.Leases.Grant, keyArrays(keys), int64(caller), topicIDs, epochs, expires)
}

// store runs Renew or Grant, and notes the leases that it returns.
func (b *Backend) store(ctx context.Context, c *claim, statement string, keys []any, more ...any) error {
	var lease metastore.PartitionLease
	var acquired, expires int64
	columns := []any{&lease.Topic, &lease.ConsumerGroup, &lease.Partition, &lease.Epoch, &acquired, &expires, &lease.TopicID}
	scan := func(rows sqlstore.Rows) (metastore.PartitionLease, error) {
		err := rows.Scan(columns...)
		lease.LeaderAgentID, lease.AcquiredAt, lease.ExpiresAt = c.agentID, sqlstore.Time(acquired), sqlstore.Time(expires)
		return lease, err
	}
	args := append(append(keys, b.clock(), c.agentID, c.ttl.Milliseconds()), more...)
	leases, err := sqlstore.Collect(ctx, b.run, scan, statement, args...)
	for _, lease := range leases {
		*c.slot(lease.LeaseKey) = lease
	}
	return err
}

func (c *claim) slot(key metastore.LeaseKey) *metastore.PartitionLease {
	i, _ := slices.BinarySearchFunc(c.keys, key, driver.CompareKeys)
	return &c.got[i]
}

// lacking returns those of the keys that the claim has not got.
func (c *claim) lacking(keys []metastore.LeaseKey) []metastore.LeaseKey {
	var lacking []metastore.LeaseKey
	for _, key := range keys {
		if c.slot(key).Epoch == 0 {
			lacking = append(lacking, key)
		}
	}
	return lacking
}

func keyArrays(keys []metastore.LeaseKey) []any {
	topics, groups, partitions := make([]string, len(keys)), make([]string, len(keys)), make([]int32, len(keys))
	for i, key := range keys {
		topics[i], groups[i], partitions[i] = key.Topic, key.ConsumerGroup, key.Partition
	}
	return []any{topics, groups, partitions}
}

var releaseLease = guard(4, `
UPDATE {schema}partition_leases SET leader_agent_id = '', agent_incarnation = 0, lease_expires_at = 0
WHERE topic = $1 AND consumer_group = $2 AND partition_id = $3 AND {guard} RETURNING partition_id`)

// ReleasePartitionLease implements metastore.MetadataStore.
func (b *Backend) ReleasePartitionLease(ctx context.Context, lease metastore.PartitionLease) error {
	return b.release(ctx, write{key: lease.LeaseKey, fence: lease.Fence()})
}
