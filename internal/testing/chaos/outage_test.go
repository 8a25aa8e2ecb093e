package chaos

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/conformance/history"
	"github.com/metastore/metastore/internal/testing/servers"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
)

// outage runs a history on handles of the DSNs. At a seeded call, with others under way, it calls
// strike. Once a call has gone unanswered it calls repair, and the same handles must carry on.
func outage(t *testing.T, seed uint64, dsns []string, strike func(), repair func(*history.Workload)) history.Stats {
	const calls = 120
	var (
		count            atomic.Int64
		at               = 10 + rand.New(rand.NewPCG(seed, 1)).Int64N(calls/3)
		due, struck, hit = make(chan struct{}), make(chan struct{}), make(chan struct{})
		noteHit          = sync.OnceFunc(func() { close(hit) })
		first            *metastore.Store
	)
	cfg := history.Config{Topic: fmt.Sprint("outage-", seed), Seed: seed, Clock: new(history.Clock)}
	for _, dsn := range dsns {
		store := testenv.Open(t, dsn, metastore.WithClock(cfg.Clock.Now))
		first = cmp.Or(first, store)
		handle := func(ctx context.Context, c history.Call) history.Result {
			if n := count.Add(1); n == at {
				close(due)
			} else if n > at+calls/6 { // or a quick store could finish before the strike lands
				<-struck
			}
			r := history.Direct(store)(ctx, c)
			if r.Outcome == history.Unknown {
				noteHit()
			}
			return r
		}
		cfg.Clients = append(cfg.Clients, handle, handle)
	}
	workload, err := history.Prepare(t.Context(), first, cfg)
	require.NoError(t, err)
	loaded := make(chan error, 1)
	go func() { loaded <- workload.Load(t.Context(), calls) }()
	<-due
	strike()
	close(struck)
	select {
	case <-hit:
	case err := <-loaded:
		require.Fail(t, "no call met the fault", "%v", err)
	}
	repair(workload)
	require.NoError(t, <-loaded)
	stats, err := workload.Finish(t.Context())
	require.NoError(t, err)
	return stats
}

func TestServerIsKilledAndRestarted(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		testenv.Backend
		start func(context.Context) (*servers.Server, error)
	}{{testenv.Postgres, servers.Postgres}, {testenv.Cockroach, servers.Cockroach}, {consulenv.Backend, servers.Consul}} {
		t.Run(c.Name, func(t *testing.T) {
			c.MaySpawn(t)
			t.Parallel()
			server, err := c.start(t.Context())
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, server.Close()) })
			dsn := c.DSNOn(t, server)
			eachSeed(t, c.Backend, "server-killed", 5, func(t *testing.T, seed uint64) history.Stats {
				return outage(t, seed, []string{dsn, dsn}, server.Kill, func(*history.Workload) { require.NoError(t, server.Start(t.Context())) })
			})
		})
	}
}

func TestLeaderIsKilled(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		testenv.Backend
		start func(context.Context) (*servers.Cluster, error)
	}{{testenv.Cockroach, servers.CockroachCluster}, {consulenv.Backend, servers.ConsulCluster}} {
		t.Run(c.Name, func(t *testing.T) {
			c.MaySpawn(t)
			t.Parallel()
			cluster, err := c.start(t.Context())
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, cluster.Close()) })
			dsn := c.DSNOn(t, cluster.Nodes[0])
			testenv.Open(t, dsn)
			eachSeed(t, c.Backend, "leader-killed", 3, func(t *testing.T, seed uint64) history.Stats {
				require.NoError(t, cluster.AwaitWhole(t.Context()))
				leader, err := cluster.Leader(t.Context(), dsn)
				require.NoError(t, err)
				// A survivor first, since the takeover goes through the first handle.
				var dsns []string
				for _, node := range append(slices.DeleteFunc(slices.Clone(cluster.Nodes), func(n *servers.Server) bool { return n == leader }), leader) {
					dsns = append(dsns, strings.Replace(dsn, cluster.Nodes[0].Address, node.Address, 1))
				}
				return outage(t, seed, dsns, leader.Kill, func(w *history.Workload) {
					require.NoError(t, w.TakeOver(t.Context()), "the two that are left serve writes")
					require.NoError(t, leader.Start(t.Context()))
				})
			})
		})
	}
}
