package consul

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/httpconn"
	tcp "github.com/metastore/metastore/internal/conformance/proxy"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
)

// prompt is long enough for a loaded machine, and too short to wait out requestTimeout.
const prompt = requestTimeout * 2 / 3

// borrow opens a store with New and no ClientConfig, on a client that adjust has set up.
func borrow(t *testing.T, dsn string, adjust func(*api.Config)) (*metastore.Store, error) {
	cfg, err := parseDSN(dsn)
	require.NoError(t, err)
	adjust(cfg.ClientConfig)
	client, err := api.NewClient(cfg.ClientConfig)
	require.NoError(t, err)
	t.Cleanup(cfg.ClientConfig.Transport.CloseIdleConnections)
	store, err := New(t.Context(), client, Config{Prefix: cfg.Prefix})
	if err == nil {
		t.Cleanup(func() { assert.NoError(t, store.Close()) })
	}
	return store, err
}

// onEveryClient runs a test behind a TCP proxy, for each way in which a store gets its connections.
func onEveryClient(t *testing.T, test func(context.Context, *testing.T, *tcp.Proxy, *metastore.Store)) {
	t.Parallel()
	for name, adjust := range map[string]func(*api.Config){
		"Open":       nil,
		"small pool": func(c *api.Config) { c.Transport.MaxConnsPerHost = 4 },
		"wrapped":    func(c *api.Config) { c.HttpClient = &http.Client{Transport: struct{ http.RoundTripper }{c.Transport}} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, dsn := testenv.Proxy(t, consulenv.Backend.DSN(t))
			var store *metastore.Store
			if adjust == nil {
				store = testenv.Open(t, dsn)
			} else {
				var err error
				store, err = borrow(t, dsn, adjust)
				require.NoError(t, err)
			}
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
			defer cancel()
			test(ctx, t, p, store)
		})
	}
}

func TestCoordinationPassesCommitsThatAreHeldUp(t *testing.T) {
	onEveryClient(t, func(ctx context.Context, t *testing.T, p *tcp.Proxy, store *metastore.Store) {
		const partitions = 150
		leases := testenv.LeaseAll(t, store, "orders", "g", partitions)
		var held, pings atomic.Int64
		release := make(chan struct{})
		p.Intercept(func(c tcp.Chunk) {
			if bytes.Contains(c.Data, []byte("/v1/status/leader")) {
				pings.Add(1)
			} else if !c.Reply && bytes.Contains(c.Data, []byte("/offsets/")) {
				held.Add(1)
				<-release
			}
		})
		// If coordination waited behind the commits, they would fail at requestTimeout.
		var committers sync.WaitGroup
		defer committers.Wait()
		defer close(release)
		for _, lease := range leases {
			committers.Go(func() { assert.NoError(t, testenv.Commit(ctx, store, lease, 1), "a slow request is not cut") })
		}
		require.Eventually(t, func() bool { return held.Load() >= 4 && pings.Load() >= 2 }, prompt, poll)

		require.NoError(t, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "a"}))
		renewed, err := store.AcquirePartitionLeases(ctx, testenv.Keys("orders", "g", partitions), "a", 2*time.Hour)
		require.NoError(t, err)
		require.Len(t, renewed, partitions)
		require.NoError(t, store.ReleasePartitionLease(ctx, leases[0]))
		require.NoError(t, store.DeregisterAgent(ctx, "a"))
	})
}

func TestSilentConnectionsAreReplaced(t *testing.T) {
	onEveryClient(t, func(ctx context.Context, t *testing.T, p *tcp.Proxy, store *metastore.Store) {
		lease := testenv.Lease(t, store, "orders", "a", time.Hour)
		var delivered atomic.Bool
		p.Intercept(func(c tcp.Chunk) {
			if !c.Reply && writeVerb.Match(c.Data) {
				delivered.Store(true)
			}
		})
		// The verdict on the silent connections also ends a slow write on a live one, if the write began
		// before the verdict's ping. A write that went into a silent connection has no such excuse.
		write := func(call func() error) {
			delivered.Store(false)
			err := call()
			if errors.Is(err, httpconn.ErrSilent) && delivered.Load() {
				err = call()
			}
			assert.NoError(t, err)
		}
		read := func(readers int) {
			ctx, cancel := context.WithTimeout(ctx, prompt)
			defer cancel()
			var calls sync.WaitGroup
			for range readers {
				calls.Go(func() { assert.NoError(t, errOf(store.GetTopic(ctx, "orders"))) })
			}
			calls.Go(func() {
				write(func() error {
					return errOf(store.AcquirePartitionLeases(ctx, []metastore.LeaseKey{leader}, "a", time.Hour))
				})
			})
			calls.Wait()
		}
		read(200)
		for _, readers := range []int{12, 200} {
			p.SilenceAll()
			read(readers)
		}
		write(func() error { return store.UpdateHighWatermark(ctx, "orders", 0, 1, lease.Fence()) })
	})
}

func TestHandlesStayWithinTheAgentsDefaultLimit(t *testing.T) {
	consulenv.Backend.MaySpawn(t)
	server, ctx := startServer(t, "limits{http_max_conns_per_client=200}"), t.Context()
	p, dsn := testenv.Proxy(t, server.DSN)
	first := testenv.Open(t, dsn)
	leases := testenv.LeaseAll(t, first, "orders", "g", dataLimit)
	require.NoError(t, first.Close())
	burst := func(committers *sync.WaitGroup, store *metastore.Store) {
		for _, lease := range leases {
			committers.Go(func() { assert.NoError(t, testenv.Commit(ctx, store, lease, 1)) })
		}
	}

	var (
		stores     []*metastore.Store
		committers sync.WaitGroup
	)
	for range 6 { // each is busy once, and then idle
		stores = append(stores, testenv.Open(t, dsn))
		burst(&committers, stores[len(stores)-1])
		committers.Wait()
	}
	for _, store := range stores { // all are busy at once
		burst(&committers, store)
	}
	committers.Wait()

	var commits atomic.Int64
	for _, store := range stores { // each is closed under its committers
		for _, lease := range leases[:16] {
			committers.Go(func() {
				err := testenv.Commit(ctx, store, lease, 2)
				for ; err == nil; commits.Add(1) {
					err = testenv.Commit(ctx, store, lease, 2)
				}
				assert.ErrorIs(t, err, metastore.ErrClosed)
			})
		}
		before := commits.Load()
		require.Eventually(t, func() bool { return commits.Load() > before }, patience, time.Millisecond)
		require.NoError(t, store.Close())
		committers.Wait()
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Empty(t, p.Conns())
		stacks := make([]byte, 1<<20)
		assert.NotContains(t, string(stacks[:runtime.Stack(stacks, true)]), "httpconn")
	}, patience, poll)
}

func TestUnixSocket(t *testing.T) {
	p := &proxy{upstream: inspect(t, consulenv.Backend.DSN(t))}
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	require.NoError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: p, ReadHeaderTimeout: patience}}
	server.Start()
	t.Cleanup(server.Close)
	t.Setenv(api.HTTPAddrEnvName, "unix://"+socket)
	testenv.Fill(t, testenv.Open(t, "consul:///"+p.upstream.root+"?tls=false"), "orders")
}
