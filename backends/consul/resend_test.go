package consul_test

import (
	"bytes"
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/conformance/proxy"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
)

func TestCallsGetPastOneSilentConnection(t *testing.T) {
	t.Parallel()
	p, proxied := testenv.Proxy(t, consulenv.Backend.DSN(t))
	store := testenv.Open(t, proxied)
	lease := testenv.Lease(t, store, "orders", "a", time.Hour)
	ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second) // short of a request's own timeout
	defer cancel()
	silenceNext := func(verb string) *atomic.Bool {
		var silenced atomic.Bool
		p.Intercept(func(chunk proxy.Chunk) {
			if !chunk.Reply && bytes.Contains(chunk.Data, []byte(`"Verb":"`+verb+`"`)) && !silenced.Swap(true) {
				chunk.Conn.Silence()
			}
		})
		return &silenced
	}

	silenced := silenceNext("get-tree")
	_, err := store.GetTopic(ctx, "orders")
	require.NoError(t, err)
	require.True(t, silenced.Load())

	silenced = silenceNext("cas")
	renewed, err := store.AcquirePartitionLease(ctx, lease.LeaseKey, "a", 2*time.Hour)
	require.NoError(t, err)
	require.True(t, silenced.Load())
	require.Equal(t, lease.Epoch, renewed.Epoch)

	silenced = silenceNext("cas")
	require.NoError(t, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "a"}))
	require.True(t, silenced.Load())
}
