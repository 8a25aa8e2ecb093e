package chaos

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	_ "github.com/metastore/metastore/backends/all"
	"github.com/metastore/metastore/internal/conformance/history"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
	"github.com/metastore/metastore/internal/testing/testenv/dynamodbenv"
)

var loopback = regexp.MustCompile(`127\.0\.0\.1:\d+`)

func TestNetworkFaults(t *testing.T) {
	t.Parallel()
	for _, b := range []testenv.Backend{testenv.Postgres, testenv.PgBouncer, testenv.Cockroach, dynamodbenv.Backend, consulenv.Backend} {
		t.Run(b.Name, func(t *testing.T) {
			t.Parallel()
			dsn := b.DSN(t)
			if !loopback.MatchString(dsn) {
				t.Skip("the proxy stands only in front of a server on 127.0.0.1")
			}
			direct := testenv.Open(t, dsn)
			for _, fault := range []Fault{Delay, Cut, BlackHole, DropReply} {
				eachSeed(t, b, string(fault), 10, func(t *testing.T, seed uint64) history.Stats {
					t.Parallel()
					return throughProxy(t, direct, dsn, fault, seed)
				})
			}
		})
	}
}

func throughProxy(t *testing.T, direct *metastore.Store, dsn string, fault Fault, seed uint64) history.Stats {
	server := loopback.FindString(dsn)
	proxy, err := NewProxy(server, fault, seed)
	require.NoError(t, err)
	t.Cleanup(func() { // after the handles have closed
		require.NoError(t, proxy.Close())
		require.Eventually(t, func() bool { return proxy.Open.Load() == 0 }, time.Minute, 10*time.Millisecond, "a connection outlives its handle")
	})
	cfg := history.Config{Topic: fmt.Sprint(fault, "-", seed), Seed: seed, Clock: new(history.Clock)}
	for range 2 {
		handle := history.Direct(testenv.Open(t, strings.Replace(dsn, server, proxy.Addr().String(), 1), metastore.WithClock(cfg.Clock.Now)))
		impatient := func(ctx context.Context, c history.Call) history.Result {
			limit := 20 * time.Second
			if fault == BlackHole && proxy.Armed.Load() {
				limit = 4 * time.Second
			}
			ctx, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			return handle(ctx, c)
		}
		cfg.Clients = append(cfg.Clients, impatient, impatient)
	}
	workload, err := history.Prepare(t.Context(), direct, cfg)
	require.NoError(t, err)
	proxy.Armed.Store(true)
	require.NoError(t, workload.Load(t.Context(), 80))
	proxy.Armed.Store(false)
	stats, err := workload.Finish(t.Context())
	require.NoError(t, err)
	require.Positive(t, proxy.Struck.Load(), "no fault happened")
	return stats
}
