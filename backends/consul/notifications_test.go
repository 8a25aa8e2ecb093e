package consul

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
)

func (e exchange) isWatch() bool { return strings.Contains(e.uri, "index=") }

// holdWatches keeps every blocking query from the server until the test ends, and counts them.
func (p *proxy) holdWatches(t *testing.T) *atomic.Int64 {
	var held atomic.Int64
	p.answerWith(func(_ http.ResponseWriter, e exchange) bool {
		if e.isWatch() {
			held.Add(1)
			<-t.Context().Done()
		}
		return e.isWatch()
	})
	return &held
}

// await starts a waiter on each channel, whose wait outlasts the test's patience. It returns once
// all have read, with a function that expects them to be woken with a token.
func (p *proxy) await(t *testing.T, store *metastore.Store, last string, channels ...string) (expect func(token string)) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	before, tokens := p.answered.Load(), make(chan string, len(channels))
	for _, channel := range channels {
		go func() {
			token, err := store.AwaitNotification(ctx, channel, last, time.Minute)
			if err != nil {
				token = err.Error()
			}
			tokens <- token
		}()
	}
	require.Eventually(t, func() bool { return p.answered.Load() >= before+int64(len(channels)) }, patience, time.Millisecond)
	return func(token string) {
		for range channels {
			require.Equal(t, token, <-tokens)
		}
	}
}

func TestAnotherHandleWakesWaiters(t *testing.T) {
	t.Parallel()
	dsn := consulenv.Backend.DSN(t)
	p, sender, last := newProxy(t, dsn), testenv.Open(t, dsn), ""
	store := testenv.Open(t, p.dsn)
	for _, token := range []string{"created", "changed", "", "created again"} {
		expect := p.await(t, store, last, "c", "c", "c")
		require.NoError(t, sender.Notify(t.Context(), "c", token))
		expect(token)
		last = token
	}
}

func TestWatchesAreSharedAndBounded(t *testing.T) {
	t.Parallel()
	p := newProxy(t, consulenv.Backend.DSN(t))
	stores, held := []*metastore.Store{testenv.Open(t, p.dsn), testenv.Open(t, p.dsn)}, p.holdWatches(t)
	watched := func() int {
		paths := map[string]bool{}
		for _, e := range p.drain() {
			if path, _, _ := strings.Cut(e.uri, "?"); e.isWatch() {
				paths[path] = true
			}
		}
		return len(paths)
	}
	var channels []string
	for i := range 2 * watchLimit {
		channels = append(channels, fmt.Sprint(i), fmt.Sprint(i))
	}
	half := len(channels) / 2
	first, second := p.await(t, stores[0], "", channels[:half]...), p.await(t, stores[1], "", channels[half:]...)
	require.Eventually(t, func() bool { return held.Load() >= watchLimit }, patience, poll)

	// No push arrives, but the waiters on the notifying handle wake, watched or not.
	var senders sync.WaitGroup
	for i := 0; i < len(channels); i += 2 {
		senders.Go(func() { assert.NoError(t, stores[i/half].Notify(t.Context(), channels[i], "x")) })
	}
	senders.Wait()
	first("x")
	second("x")
	assert.Equal(t, watchLimit, watched())
}

func TestLostPushCostsOnlyTheWait(t *testing.T) {
	t.Parallel()
	dsn, ctx := consulenv.Backend.DSN(t), t.Context()
	p, sender := newProxy(t, dsn), testenv.Open(t, dsn)
	store, held := testenv.Open(t, p.dsn), p.holdWatches(t)
	require.NoError(t, errOf(store.AwaitNotification(ctx, "c", "", time.Millisecond)))
	expect := p.await(t, store, "", "c")
	require.Eventually(t, func() bool { return held.Load() > 0 }, patience, poll)
	require.NoError(t, sender.Notify(ctx, "c", "x"))
	token, err := store.AwaitNotification(ctx, "c", "", time.Minute)
	require.NoError(t, err)
	assert.Equal(t, "x", token)
	expect("x")

	expect = p.await(t, store, "x", "c")
	require.NoError(t, store.Notify(ctx, "c", ""))
	expect("")
}

// The proxy ends every query at once, as a busy server does for a missing key.
func TestFruitlessWatchIsPaced(t *testing.T) {
	t.Parallel()
	p := newProxy(t, consulenv.Backend.DSN(t))
	store := testenv.Open(t, p.dsn)
	var queries atomic.Int64
	p.answerWith(func(w http.ResponseWriter, e exchange) bool {
		if e.isWatch() {
			w.Header().Set("X-Consul-Index", fmt.Sprint(1e9+queries.Add(1)))
			w.WriteHeader(http.StatusNotFound)
		}
		return e.isWatch()
	})
	began := time.Now()
	require.NoError(t, errOf(store.AwaitNotification(t.Context(), "c", "", time.Second)))
	// A query that takes maxWatchPause starts the pauses afresh, which allows up to four bursts in that time.
	assert.LessOrEqual(t, queries.Load(), watchBurst*int64(8+4*time.Since(began)/maxWatchPause))
}
