package chaos

import (
	"context"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator"
	"github.com/metastore/metastore/internal/conformance/history"
	"github.com/metastore/metastore/internal/conformance/proxy"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func TestConnectionsGoSilent(t *testing.T) {
	t.Parallel()
	for _, b := range networked {
		t.Run(b.Name, func(t *testing.T) {
			b.Server(t)
			t.Parallel()
			eachSeed(t, b, "silenced", 3, func(t *testing.T, seed uint64) history.Stats {
				link, dsn := watchedProxy(t, withKeepAlive(t, b.DSN(t)))
				store := testenv.Open(t, dsn, patientLeave)
				m := startMember(t, store, 4, func(context.Context, *coordinator.Assignment) {})
				ttl, _ := leaseTerms()
				// The seed places the fault in the time between two renewals.
				time.Sleep(time.Duration(rand.New(rand.NewPCG(seed, 4)).Int64N(int64(ttl / 2))))

				// Slow replies make the first reads overlap, so that the handle has many connections.
				link.Intercept(func(chunk proxy.Chunk) {
					if chunk.Reply {
						time.Sleep(50 * time.Millisecond)
					}
				})
				r := startReaders(t, store)
				m.await("every reader is answered", time.Minute, func() bool { return r.answeredSince(time.Time{}) })

				silenced := silenceMidRead(link, r)
				m.await("every reader is answered again", recoveryLimit, func() bool { return r.answeredSince(silenced) })
				recovery := time.Since(silenced)
				m.awaitRenewals()
				t.Logf("every reader was answered again after %.1f s", recovery.Seconds())
				return history.Stats{}
			})
		})
	}
}

// withKeepAlive returns the DSN of a server that keeps its connections open. DynamoDB does, but its
// emulator closes each after one request, so a reverse proxy stands in front of it.
func withKeepAlive(t *testing.T, dsn string) string {
	parsed := testenv.ParseDSN(t, dsn)
	endpoint := parsed.Query().Get("endpoint")
	if parsed.Scheme != "dynamodb" || !strings.HasPrefix(endpoint, "http://127.0.0.1:") {
		return dsn
	}
	emulator := testenv.ParseDSN(t, endpoint)
	relay := httputil.NewSingleHostReverseProxy(emulator)
	relay.Transport, relay.ErrorLog = &http.Transport{DisableKeepAlives: true}, log.New(io.Discard, "", 0)
	front := httptest.NewServer(relay)
	t.Cleanup(front.Close)
	return strings.Replace(dsn, emulator.Host, front.Listener.Addr().String(), 1)
}

// silenceMidRead silences the open connections while half of the readers wait for a reply, so that the
// fault meets busy connections as well as idle ones.
func silenceMidRead(link *proxy.Proxy, r *readers) time.Time {
	silenced := make(chan struct{})
	defer close(silenced)
	var held atomic.Int64
	link.Intercept(func(chunk proxy.Chunk) {
		if chunk.Reply {
			held.Add(1)
			<-silenced
		}
	})
	for held.Load() == 0 || r.waiting.Load() < readerCount/2 {
		time.Sleep(time.Millisecond)
	}
	link.SilenceAll()
	return time.Now()
}

const readerCount = 12

type readers struct {
	waiting atomic.Int64
	// answered holds when each one's last successful read began.
	answered [readerCount]atomic.Pointer[time.Time]
}

// startReaders starts readers that read, without a deadline, until the test ends.
func startReaders(t *testing.T, store *metastore.Store) *readers {
	var (
		r       readers
		running sync.WaitGroup
	)
	t.Cleanup(running.Wait)
	for i := range readerCount {
		running.Go(func() {
			for ctx := t.Context(); ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
				began := time.Now()
				r.waiting.Add(1)
				_, err := store.GetPartition(ctx, "t", 0)
				r.waiting.Add(-1)
				if err == nil {
					r.answered[i].Store(&began)
				} else if ctx.Err() == nil && !errors.Is(err, metastore.ErrUnavailable) {
					t.Errorf("a read fails with an error that is not the contract's: %v", err)
				}
			}
		})
	}
	return &r
}

func (r *readers) answeredSince(since time.Time) bool {
	for i := range readerCount {
		if began := r.answered[i].Load(); began == nil || began.Before(since) {
			return false
		}
	}
	return true
}
