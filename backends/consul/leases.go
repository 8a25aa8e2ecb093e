package consul

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// termRecord is a lease key's newest term, with times in Unix milliseconds. A release leaves only
// the epoch.
type termRecord struct {
	Epoch       int64              `json:"epoch"`
	Agent       string             `json:"agent,omitempty"`
	Incarnation driver.Incarnation `json:"incarnation,omitempty"`
	Acquired    int64              `json:"acquired,omitempty"`
	Expires     int64              `json:"expires,omitempty"`
}

func encodeTerm(t driver.Term) []byte {
	return encode(termRecord{t.Epoch, t.LeaderAgentID, t.Incarnation, t.AcquiredAt.UnixMilli(), t.ExpiresAt.UnixMilli()})
}

// term returns the term stored at path, which has epoch 0 if the key was never granted.
func (v view) term(path string, key metastore.LeaseKey, topicID string) (driver.Term, error) {
	r, err := decode[termRecord](v, path)
	return driver.Term{Incarnation: r.Incarnation, PartitionLease: metastore.PartitionLease{
		LeaseKey: key, TopicID: topicID, LeaderAgentID: r.Agent, Epoch: r.Epoch,
		AcquiredAt: time.UnixMilli(r.Acquired).UTC(), ExpiresAt: time.UnixMilli(r.Expires).UTC(),
	}}, err
}

// holders reads the registrations of agents that hold terms read earlier. One that still has the
// term's incarnation had it all along, and one that has lost it never gets it back.
func (b *backend) holders(ctx context.Context, ids map[string]bool) (view, error) {
	if len(ids) == 0 {
		return view{}, nil
	}
	var keys []string
	for id := range ids {
		keys = append(keys, b.key(registrations, id))
	}
	return b.read(ctx, keys...)
}

// fenceKeys returns the keys that fenced needs.
func (b *backend) fenceKeys(topic string, fence metastore.Fence) []string {
	if fence == metastore.Unfenced {
		return []string{b.key(shapes, topic)}
	}
	return []string{b.key(shapes, topic), b.scopedKey(leases, fence.LeaseKey)}
}

// fenced judges a write to a partition, and returns the checks that hold the verdict until it commits.
func (b *backend) fenced(v view, topic string, partition int32, fence metastore.Fence) ([]*api.KVTxnOp, error) {
	s, err := b.owner(v, topic, partition)
	if err != nil {
		return nil, err
	}
	checks := []*api.KVTxnOp{v.check(b.key(shapes, topic))}
	if fence == metastore.Unfenced {
		return checks, nil
	}
	path := b.scopedKey(leases, fence.LeaseKey)
	newest, err := decode[termRecord](v, path)
	if err != nil {
		return nil, err
	}
	return append(checks, v.check(path)), driver.CheckFence(fence, s.ID, newest.Epoch)
}

func (b *backend) GetPartitionLease(ctx context.Context, key metastore.LeaseKey) (metastore.PartitionLease, error) {
	var none metastore.PartitionLease
	shapeKey, path := b.key(shapes, key.Topic), b.scopedKey(leases, key)
	now := b.now()
	v, err := b.read(ctx, shapeKey, path)
	if err != nil {
		return none, err
	}
	s, err := decode[shape](v, shapeKey)
	if err != nil {
		return none, err
	}
	term, err := v.term(path, key, s.ID)
	if err == nil && term.Running(now) {
		v, err = b.read(ctx, b.key(registrations, term.LeaderAgentID))
	}
	if err != nil {
		return none, err
	}
	if !term.Live(b.incarnation(v, term.LeaderAgentID), now) {
		return none, driver.ErrNoLease
	}
	return term.PartitionLease, nil
}

func (b *backend) ReleasePartitionLease(ctx context.Context, lease metastore.PartitionLease) error {
	shapeKey, path := b.key(shapes, lease.Topic), b.scopedKey(leases, lease.LeaseKey)
	released := encode(termRecord{Epoch: lease.Epoch})
	release := func(v view, _ time.Time) ([]*api.KVTxnOp, error) {
		if _, err := b.fenced(v, lease.Topic, lease.Partition, lease.Fence()); err != nil || slices.Equal(v[path].Value, released) {
			return nil, err
		}
		return append(v.swapLocked(path, released, ""), v.check(shapeKey)), nil
	}
	return b.updateHinted(ctx, []string{shapeKey, path}, release, release)
}

func (b *backend) ListPartitionLeases(ctx context.Context, filter metastore.LeaseFilter) ([]metastore.PartitionLease, error) {
	shapePath, dir := b.all(shapes), b.all(leases)
	if filter.Topic != "" {
		shapePath, dir = b.key(shapes, filter.Topic), b.dir(leases, filter.Topic)
		if filter.ConsumerGroup != nil {
			dir = b.scopeDir(leases, filter.Topic, *filter.ConsumerGroup)
		}
	}
	now := b.now()
	v, err := b.read(ctx, shapePath, dir, b.all(registrations))
	if err != nil {
		return nil, err
	}
	var (
		listed []metastore.PartitionLease
		s      shape
	)
	for _, path := range v.under(dir) {
		key, err := b.parseLeaseKey(path)
		if err == nil && s.Name != key.Topic {
			s, err = decode[shape](v, b.key(shapes, key.Topic))
		}
		if err != nil {
			return nil, err
		}
		term, err := v.term(path, key, s.ID)
		if err != nil {
			return nil, err
		}
		if lease, ok := term.Listed(filter, b.incarnation(v, term.LeaderAgentID), now); ok {
			listed = append(listed, lease)
		}
	}
	slices.SortFunc(listed, driver.CompareLeases)
	return listed, nil
}
