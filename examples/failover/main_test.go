package main

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/memory"
	"github.com/metastore/metastore/internal/testing/durable"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func TestRunsTwiceAndLeavesOtherDataAlone(t *testing.T) {
	durable.Each(t, func(t *testing.T, dsn string) {
		t.Parallel()
		store := testenv.Open(t, dsn)
		other, err := store.CreateTopic(t.Context(), metastore.Topic{Name: "orders", PartitionCount: 1})
		require.NoError(t, err)

		for range 2 {
			var out strings.Builder
			require.NoError(t, run(t.Context(), dsn, &out))
			assert.Contains(t, out.String(), "agent A registered and took 100 partitions")
			assert.Regexp(t, `^created .*\nagent A (registered .* at epoch 1\n|tries again)`, out.String(), "only a second try has a later epoch")
			assert.Regexp(t, `agent A was refused: .*fenced`, out.String())
			assert.Contains(t, out.String(), "watermark of partition 0 at 300")
		}

		topics, err := store.ListTopics(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []metastore.Topic{other}, topics)
		agents, err := store.ListAgents(t.Context(), metastore.AgentFilter{IncludeStale: true})
		require.NoError(t, err)
		assert.Empty(t, agents)
	})
}

// slow answers an acquire after a delay, and as the backends do if the leases have run out by then.
type slow struct {
	*metastore.Store
	delay time.Duration
}

func (s slow) AcquirePartitionLeases(ctx context.Context, keys []metastore.LeaseKey, agentID string, ttl time.Duration) ([]metastore.PartitionLease, error) {
	leases, err := s.Store.AcquirePartitionLeases(ctx, keys, agentID, ttl)
	if time.Sleep(s.delay); s.delay >= ttl {
		return nil, metastore.ErrUnavailable
	}
	return leases, err
}

func TestASlowStoreGetsALongerTTLUpToALimit(t *testing.T) {
	for delay, want := range map[time.Duration]error{5 * time.Second: nil, maxTTL: metastore.ErrUnavailable} {
		synctest.Test(t, func(t *testing.T) {
			store := metastore.New(slow{memory.New(), delay})
			_, err := store.CreateTopic(t.Context(), metastore.Topic{Name: "t", PartitionCount: partitions})
			require.NoError(t, err)
			var out strings.Builder
			a, b := &agent{name: "A", id: "a", topic: "t", store: store, out: &out}, &agent{name: "B", id: "b", topic: "t", store: store, out: &out}
			assert.ErrorIs(t, failOver(t.Context(), a, b), want)
			assert.Contains(t, out.String(), "agent A tries again with a TTL of 8s")
		})
	}
}
