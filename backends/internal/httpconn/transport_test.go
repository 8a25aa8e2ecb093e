package httpconn

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore/internal/conformance/proxy"
	mark "github.com/metastore/metastore/internal/lane"
)

const patience, poll, limit = 20 * time.Second, 5 * time.Millisecond, 16

// fixture is a server behind a proxy. It holds requests for /hold until release is closed.
type fixture struct {
	*Transport
	proxy       *proxy.Proxy
	scheme      string
	release     chan struct{}
	held, pings atomic.Int64
}

// inEveryMode runs a test on each kind of transport that a Transport may be given.
func inEveryMode(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	for _, mode := range []string{"own", "borrowed", "wrapped", "http2"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			test(t, newFixture(t, mode))
		})
	}
}

func newFixture(t *testing.T, mode string) *fixture {
	f := &fixture{scheme: "http", release: make(chan struct{})}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/ping":
			f.pings.Add(1)
		case "/hold":
			f.held.Add(1)
			select {
			case <-f.release:
			case <-t.Context().Done():
			}
		}
	}))
	if server.EnableHTTP2 = mode == "http2"; server.EnableHTTP2 {
		f.scheme = "https"
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	var err error
	f.proxy, err = proxy.Start(server.Listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.proxy.Close()) })
	template, ok := server.Client().Transport.(*http.Transport)
	require.True(t, ok)
	template.MaxIdleConnsPerHost = limit
	opts := Options{Template: template, DataLimit: limit, CoordinationLimit: limit, LongPollLimit: 1, PingPath: "/ping"}
	switch mode {
	case "borrowed":
		template.MaxConnsPerHost, opts.Borrowed = limit, template
	case "wrapped":
		opts.Borrowed = struct{ http.RoundTripper }{template}
	}
	f.Transport = New(opts)
	t.Cleanup(f.Close)
	require.NoError(t, f.put(t.Context(), "/"))
	return f
}

func (f *fixture) put(ctx context.Context, path string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, f.scheme+"://"+f.proxy.Address()+path, strings.NewReader("x"))
	if err != nil {
		return err
	}
	reply, err := f.RoundTrip(req)
	if err != nil {
		return err
	}
	return reply.Body.Close()
}

// hold starts n requests that the server holds, and returns once the data lane has sent all it can.
func (f *fixture) hold(t *testing.T, n int, want error) (wait func()) {
	var callers sync.WaitGroup
	for range n {
		callers.Go(func() { assert.ErrorIs(t, f.put(t.Context(), "/hold"), want) })
	}
	require.Eventually(t, func() bool { return f.held.Load() == int64(min(n, limit)) }, patience, poll)
	return callers.Wait
}

func TestCoordinationPassesAndSlowRequestsAreNotCut(t *testing.T) {
	inEveryMode(t, func(t *testing.T, f *fixture) {
		wait := f.hold(t, 10*limit, nil)
		require.NoError(t, f.put(mark.Coordination(t.Context()), "/"))
		require.Eventually(t, func() bool { return f.pings.Load() > 2 }, patience, poll, "the stall is examined twice")
		assert.EqualValues(t, limit, f.held.Load())
		close(f.release)
		wait()
	})
}

func TestReadsOfCoordinationHoldUpNeitherHeartbeatsNorData(t *testing.T) {
	t.Parallel()
	f, coordination := newFixture(t, "own"), mark.Coordination(t.Context())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer close(f.release)
	for range 2 * limit {
		callers.Go(func() { assert.NoError(t, f.put(Reading(coordination), "/hold")) })
	}
	require.Eventually(t, func() bool { return f.held.Load() == limit }, patience, poll)
	for range limit {
		callers.Go(func() { assert.NoError(t, f.put(t.Context(), "/hold")) })
	}
	require.Eventually(t, func() bool { return f.held.Load() == 2*limit }, patience, poll, "data has all its turns")

	turn, leave, err := f.Admit(coordination)
	require.NoError(t, err)
	defer leave()
	require.NoError(t, f.put(Reading(turn), "/"), "a write's own read shares its turn")
}

func TestLongPollsAreBoundedAndCastNoSuspicion(t *testing.T) {
	inEveryMode(t, func(t *testing.T, f *fixture) {
		ctx, leave, ok := f.ReserveLongPoll(t.Context())
		require.True(t, ok)
		_, _, ok = f.ReserveLongPoll(t.Context())
		require.False(t, ok)

		ctx, cancel := context.WithTimeout(ctx, stallAfter*3/2)
		defer cancel()
		require.ErrorIs(t, f.put(ctx, "/hold"), context.DeadlineExceeded)
		f.mu.Lock()
		assert.Greater(t, time.Since(f.witness.examinedAt), stallAfter*3/2)
		f.mu.Unlock()

		leave()
		_, _, ok = f.ReserveLongPoll(t.Context())
		require.True(t, ok)
	})
}

func TestSilentConnectionsAreAllDropped(t *testing.T) {
	inEveryMode(t, func(t *testing.T, f *fixture) {
		wait := f.hold(t, limit, nil)
		close(f.release)
		wait()
		require.Eventually(t, func() bool {
			f.mu.Lock()
			defer f.mu.Unlock()
			return !f.witness.inUse
		}, patience, poll)
		// The silence begins with the next request, which has a new connection if a stall has closed the idle ones.
		silence := sync.OnceFunc(f.proxy.SilenceAll)
		f.proxy.Intercept(func(proxy.Chunk) { silence() })
		require.ErrorIs(t, f.put(t.Context(), "/"), ErrSilent)
		for range limit {
			require.NoError(t, f.put(t.Context(), "/"))
		}
	})
}

func TestCloseEndsRequestsAndConnections(t *testing.T) {
	inEveryMode(t, func(t *testing.T, f *fixture) {
		wait := f.hold(t, 2*limit, ErrClosed)
		f.Close()
		wait()
		require.Eventually(t, func() bool { return len(f.proxy.Conns()) == 0 }, patience, poll)
	})
}

func TestCloseEndsADial(t *testing.T) {
	f := newFixture(t, "own")
	dialing, ended := make(chan struct{}), atomic.Bool{}
	f.Transport = New(Options{Template: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		close(dialing)
		<-ctx.Done()
		ended.Store(ctx.Err() == context.Canceled)
		return nil, ctx.Err()
	}}})
	failure := make(chan error)
	go func() { failure <- f.put(t.Context(), "/") }()
	<-dialing
	f.Close()
	assert.True(t, ended.Load())
	assert.ErrorIs(t, <-failure, ErrClosed)
}

// A dial that Close ends says only "context canceled", so its request must have been given the cause before.
func TestCloseEndsRequestsBeforeTheirDials(t *testing.T) {
	transport, ended := New(Options{Template: &http.Transport{}}), false
	r := &request{}
	r.cancel = func(cause error) {
		ended = true
		assert.ErrorIs(t, cause, ErrClosed)
		assert.NoError(t, transport.life.Err(), "the dials have been ended already")
		go transport.untrack(r)
	}
	require.True(t, transport.track(r))
	transport.Close()
	assert.True(t, ended)
}
