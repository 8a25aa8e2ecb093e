package pgconnections

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/conformance/proxy"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func TestAttemptsToConnectThatStaySilentAreMadeAgain(t *testing.T) {
	onBothBothWays(t, func(t *testing.T, dsn string, open opener) {
		p, proxied := testenv.Proxy(t, dsn)
		store := open(t, testenv.With(proxied, "pool_max_conns=2&connect_timeout=60"))
		t.Cleanup(p.CutAll)
		testenv.Lease(t, store, "orders", "a", time.Hour)

		// The outage lasts until the pool and the reserve have no place left.
		var silenced atomic.Int64
		places := int64(2)
		if strings.HasSuffix(t.Name(), "/New") {
			places++
		}
		p.Intercept(func(chunk proxy.Chunk) {
			if !chunk.Reply && containsAny(chunk.Data, "user\x00") && silenced.Add(1) <= places {
				chunk.Conn.Silence()
			}
		})
		p.CutAll()
		ctx := within(t, soon)
		require.NoError(t, errors.Join(several(6, func(i int) (err error) {
			for range 4 { // a call may fail on a connection that was cut
				if i%2 == 0 {
					err = read(ctx, store)
				} else {
					err = store.RegisterAgent(ctx, metastore.AgentInfo{ID: "a"})
				}
				if err == nil {
					break
				}
			}
			return err
		})()...))
		require.GreaterOrEqual(t, silenced.Load(), places)
	})
}

func TestAServerThatIsSlowToConnectIsWaitedFor(t *testing.T) {
	t.Parallel()
	p, proxied := testenv.Proxy(t, testenv.Postgres.DSN(t))
	var first atomic.Pointer[proxy.Conn]
	var firstIsUsed atomic.Bool
	var delayed sync.Map
	p.Intercept(func(chunk proxy.Chunk) {
		first.CompareAndSwap(nil, chunk.Conn)
		if _, seen := delayed.LoadOrStore(chunk.Conn, true); !seen {
			time.Sleep(2 * time.Second)
		}
		if chunk.Conn == first.Load() && containsAny(chunk.Data, "version()") {
			firstIsUsed.Store(true)
		}
	})
	testenv.Open(t, proxied)
	require.True(t, firstIsUsed.Load())
}
