package httpconn

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// scripted returns a function that sends a request to a server that closes each connection after one
// request. answer gives the status for the server's nth request, or 0 for no reply.
func scripted(t *testing.T, answer func(n int64) int) (put func(Repeat) (int, error)) {
	var count atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/ping" {
			return
		}
		body, _ := io.ReadAll(r.Body) // a failure shows in the comparison
		assert.Equal(t, "x", string(body))
		if status := answer(count.Add(1)); status != 0 {
			w.WriteHeader(status)
		} else {
			<-r.Context().Done()
		}
	}))
	server.Config.SetKeepAlivesEnabled(false)
	server.Start()
	t.Cleanup(server.Close)
	transport := New(Options{Template: &http.Transport{}, DataLimit: limit, CoordinationLimit: limit, PingPath: "/ping"})
	t.Cleanup(transport.Close)
	client := http.Client{Transport: transport, Timeout: patience}
	return func(why Repeat) (int, error) {
		req, err := http.NewRequestWithContext(Repeatable(t.Context(), why), http.MethodPut, server.URL, strings.NewReader("x"))
		if err != nil {
			return 0, err
		}
		reply, err := client.Do(req)
		if err != nil {
			return 0, err
		}
		return reply.StatusCode, reply.Body.Close()
	}
}

func TestARequestWhoseConnectionAloneIsSilentIsSentAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		why                Repeat
		copyStatus, status int
		err                error
	}{
		"a read":                        {Harmless, http.StatusNotFound, http.StatusNotFound, nil},
		"a write that was lost":         {Conditional, http.StatusOK, http.StatusOK, nil},
		"a write that may have applied": {Conditional, http.StatusConflict, 0, ErrSilent},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			status, err := scripted(t, func(n int64) int { return c.copyStatus * int(min(n-1, 1)) })(c.why)
			require.ErrorIs(t, err, c.err)
			assert.Equal(t, c.status, status)
		})
	}
}

func TestARefusalStandsOnlyIfTheCopyIsRefusedToo(t *testing.T) {
	t.Parallel()
	for _, copyStatus := range []int{http.StatusOK, http.StatusConflict} {
		copied := make(chan struct{})
		status, err := scripted(t, func(n int64) int {
			if n == 1 {
				<-copied
				return http.StatusConflict
			}
			close(copied)
			time.Sleep(100 * time.Millisecond) // so that the refusal is first
			return copyStatus
		})(Conditional)
		require.NoError(t, err)
		assert.Equal(t, copyStatus, status)
	}
}

// slowServer answers each request a good while after it has become overdue.
type slowServer struct{ requests atomic.Int64 }

func (s *slowServer) RoundTrip(req *http.Request) (*http.Response, error) {
	s.requests.Add(1)
	sleep(req.Context(), stallAfter*31/20) // between two of the moments at which a request asks for a copy
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

// The count depends on the order of many timers, so the time is simulated.
func TestASlowServerGetsFewCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callers, rounds = 8, 2
		var server slowServer
		transport := New(Options{Template: &http.Transport{}, Borrowed: &server, DataLimit: limit, CoordinationLimit: limit})
		defer transport.Close()
		req, err := http.NewRequestWithContext(Repeatable(t.Context(), Harmless), http.MethodPut, "/", nil)
		require.NoError(t, err)
		for range rounds {
			var group sync.WaitGroup
			for range callers {
				group.Go(func() {
					if reply, err := transport.RoundTrip(req); assert.NoError(t, err) {
						assert.NoError(t, reply.Body.Close())
					}
				})
			}
			group.Wait()
		}
		assert.EqualValues(t, callers*rounds+maxCopies, server.requests.Load())
	})
}
