package cli_test

import (
	"context"
	"time"

	"github.com/metastore/metastore"
)

// meddled is a backend that calls a test's function before each acquire, release and commit. It has no optional ability.
type meddled struct {
	metastore.MetadataStore
	before func(ctx context.Context, call string) error
}

func (m meddled) AcquirePartitionLease(ctx context.Context, key metastore.LeaseKey, agent string, ttl time.Duration) (metastore.PartitionLease, error) {
	if err := m.before(ctx, "acquire"); err != nil {
		return metastore.PartitionLease{}, err
	}
	defer func() { _ = m.before(ctx, "reply") }()
	return m.MetadataStore.AcquirePartitionLease(ctx, key, agent, ttl)
}

func (m meddled) ReleasePartitionLease(ctx context.Context, lease metastore.PartitionLease) error {
	if err := m.before(ctx, "release"); err != nil {
		return err
	}
	defer func() { _ = m.before(ctx, "reply") }()
	return m.MetadataStore.ReleasePartitionLease(ctx, lease)
}

func (m meddled) CommitOffset(ctx context.Context, o metastore.ConsumerOffset, fence metastore.Fence) error {
	if err := m.before(ctx, "commit"); err != nil {
		return err
	}
	return m.MetadataStore.CommitOffset(ctx, o, fence)
}

func (m meddled) DeregisterAgent(ctx context.Context, id string) error {
	if err := m.before(ctx, "deregister"); err != nil {
		return err
	}
	return m.MetadataStore.DeregisterAgent(ctx, id)
}

var meddling meddled

func init() {
	metastore.Register("meddled", func(context.Context, string, metastore.Options) (metastore.MetadataStore, error) {
		return meddling, nil
	})
}

// meddle puts a function between the commands and the store.
func (g group) meddle(before func(ctx context.Context, call string) error) {
	meddling = meddled{g.store, before}
	g.t.Setenv("METASTORE_DSN", "meddled://store")
}
