package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/conformance/history"
	"github.com/metastore/metastore/internal/conformance/proxy"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// networkFault is what a spoiler does to a request.
type networkFault string

const (
	delay     networkFault = "delay"
	cut       networkFault = "cut"
	blackHole networkFault = "black-hole"
	dropReply networkFault = "drop-reply"
)

// spoiler is a proxy's interceptor that spoils about one request in 25 while it is armed.
type spoiler struct {
	fault  networkFault
	armed  atomic.Bool
	struck atomic.Int64
	doomed sync.Map // the connections to cut at their next reply

	mu   sync.Mutex
	dice *rand.Rand
	wait int // requests until the next fault
}

func (s *spoiler) intercept(chunk proxy.Chunk) {
	if chunk.Reply {
		if _, doomed := s.doomed.LoadAndDelete(chunk.Conn); doomed {
			chunk.Conn.Cut()
		}
		return
	}
	switch fault, pause := s.roll(); fault {
	case delay:
		time.Sleep(pause)
	case cut:
		chunk.Conn.Cut()
	case blackHole:
		chunk.Conn.Silence()
	case dropReply:
		s.doomed.Store(chunk.Conn, true)
	}
}

func (s *spoiler) roll() (networkFault, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.armed.Load() {
		return "", 0
	}
	if s.wait--; s.wait > 0 {
		return "", 0
	}
	s.wait = 5 + s.dice.IntN(40)
	s.struck.Add(1)
	return s.fault, time.Duration(s.dice.IntN(200)) * time.Millisecond
}

// watchedProxy is testenv.Proxy, and requires that the handles opened after it leave no connection.
func watchedProxy(t *testing.T, dsn string) (p *proxy.Proxy, proxied string) {
	p, proxied = testenv.Proxy(t, dsn)
	t.Cleanup(func() {
		assert.Eventually(t, func() bool { return len(p.Conns()) == 0 }, time.Minute, 10*time.Millisecond, "a connection outlives its handle")
	})
	return p, proxied
}

func TestNetworkFaults(t *testing.T) {
	t.Parallel()
	for _, b := range networked {
		t.Run(b.Name, func(t *testing.T) {
			t.Parallel()
			dsn := b.DSN(t)
			direct := testenv.Open(t, dsn)
			for _, fault := range []networkFault{delay, cut, blackHole, dropReply} {
				eachSeed(t, b, string(fault), 10, func(t *testing.T, seed uint64) history.Stats {
					t.Parallel()
					return throughProxy(t, direct, dsn, fault, seed)
				})
			}
		})
	}
}

func throughProxy(t *testing.T, direct *metastore.Store, dsn string, fault networkFault, seed uint64) history.Stats {
	link, proxied := watchedProxy(t, dsn)
	faults := &spoiler{fault: fault, dice: rand.New(rand.NewPCG(seed, 0)), wait: 10}
	link.Intercept(faults.intercept)
	cfg := history.Config{Topic: fmt.Sprint(fault, "-", seed), Seed: seed, Clock: new(history.Clock), Backlog: backlogFor(dsn, fullSize || fault == dropReply)}
	for range 2 {
		handle := history.Direct(testenv.Open(t, proxied, metastore.WithClock(cfg.Clock.Now)))
		impatient := func(ctx context.Context, c history.Call) history.Result {
			limit := 20 * time.Second
			if fault == blackHole && faults.armed.Load() {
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
	faults.armed.Store(true)
	require.NoError(t, workload.Load(t.Context(), 80))
	faults.armed.Store(false)
	stats, err := workload.Finish(t.Context())
	require.NoError(t, err)
	require.Positive(t, faults.struck.Load(), "harness: no fault happened")
	return stats
}
