//go:build unix

package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/conformance/history"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
	"github.com/metastore/metastore/internal/testing/testenv/dynamodbenv"
)

// eachVictim runs a test on each of the five backends, with its client killed and with it frozen.
func eachVictim(t *testing.T, moment string, full uint64, run func(t *testing.T, backend testenv.Backend, signal syscall.Signal, seed uint64) history.Stats) {
	t.Parallel()
	for _, backend := range []testenv.Backend{testenv.SQLite, testenv.Postgres, testenv.Cockroach, dynamodbenv.Backend, consulenv.Backend} {
		t.Run(backend.Name, func(t *testing.T) {
			backend.Server(t)
			t.Parallel()
			for name, signal := range signals {
				eachSeed(t, backend, name+"-"+moment, full, func(t *testing.T, seed uint64) history.Stats { return run(t, backend, signal, seed) })
			}
		})
	}
}

func TestClientIsStruckMidWrite(t *testing.T) {
	eachVictim(t, "mid-write", 5, func(t *testing.T, backend testenv.Backend, signal syscall.Signal, seed uint64) history.Stats {
		dsn, dice := backend.DSN(t), rand.New(rand.NewPCG(seed, 2))
		cfg := history.Config{Topic: "t", Seed: seed, Clock: new(history.Clock), Backlog: backlogFor(dsn, fullSize)}
		store := testenv.Open(t, impatient(dsn, signal), metastore.WithClock(cfg.Clock.Now))
		var (
			v        = spawn(t, "serve", dsn)
			lastTook time.Duration
			done     bool
			caught   = make(chan *victim, 1)
		)
		// One client uses this, so it makes one call at a time.
		remote := func(_ context.Context, call history.Call) (r history.Result) {
			for json.NewEncoder(v.Input).Encode(call) != nil || <-v.lines == "" { // killed before this call began
				if v = spawn(t, "serve", dsn); t.Context().Err() != nil {
					return history.Result{Outcome: history.Unknown}
				}
			}
			began := time.Now()
			if !done && lastTook > 0 && call.Method.Writes() {
				if done = v.strike(t, signal, time.Duration(dice.Int64N(int64(lastTook)))); done {
					caught <- v
				}
				lastTook /= 2
			}
			if json.Unmarshal([]byte(<-v.lines), &r) != nil {
				return history.Result{Outcome: history.Unknown, Error: "killed"}
			}
			if lastTook == 0 && call.Method.Writes() {
				lastTook = time.Since(began)
			}
			return r
		}
		cfg.Clients = []history.Handle{history.Direct(store), history.Direct(store), remote}
		workload, err := history.Prepare(t.Context(), store, cfg)
		require.NoError(t, err)

		loaded := make(chan error, 1)
		go func() {
			err := workload.Load(t.Context(), 60)
			for round := 0; err == nil && !done && round < 20; round++ {
				err = workload.Load(t.Context(), 30)
			}
			close(caught)
			loaded <- err
		}()
		struck := <-caught
		require.NotNil(t, struck, "harness: no signal landed in a write")
		struck.despite(t, dsn, signal, func() error { return store.DeregisterAgent(t.Context(), "nobody") })
		require.NoError(t, workload.TakeOver(t.Context()), "a successor takes over and writes")
		struck.resume()
		require.NoError(t, <-loaded)
		stats, err := workload.Finish(t.Context())
		require.NoError(t, err)
		return stats
	})
}

// catch starts a role until a signal lands inside its work. The first run, left alone, gives the span
// to aim at, and each miss halves it.
func catch(t *testing.T, signal syscall.Signal, seed uint64, start func() *victim) *victim {
	dice, whole := rand.New(rand.NewPCG(seed, 3)), start()
	<-whole.lines
	began := time.Now()
	require.Equal(t, "<nil>", <-whole.lines)
	for span, tries := time.Since(began)+1, 0; tries < 100; span, tries = span/2+1, tries+1 {
		v := start()
		if <-v.lines; v.strike(t, signal, time.Duration(dice.Int64N(int64(span)))) {
			return v
		}
	}
	require.Fail(t, "harness: no signal landed in the work")
	return nil
}

// finish lets a frozen victim go on, and requires that its call then succeeds.
func (v *victim) finish(t *testing.T, signal syscall.Signal) {
	if v.resume(); signal == syscall.SIGSTOP {
		require.Equal(t, "<nil>", <-v.lines)
	}
}

func TestClientIsStruckInTheFirstOpen(t *testing.T) {
	eachVictim(t, "in-open", 4, func(t *testing.T, backend testenv.Backend, signal syscall.Signal, seed uint64) history.Stats {
		var dsn string
		v := catch(t, signal, seed, func() *victim {
			dsn = backend.DSN(t)
			return spawn(t, "open", dsn)
		})
		v.despite(t, dsn, signal, func() error {
			store, err := metastore.Open(t.Context(), impatient(dsn, signal))
			if err != nil {
				return err
			}
			return errors.Join(store.DeregisterAgent(t.Context(), "nobody"), store.Close())
		})
		store := testenv.Open(t, dsn)
		testenv.Fill(t, store, "t")
		v.finish(t, signal)
		requireFilled(t, store, "t", 1)
		return history.Stats{}
	})
}

func requireFilled(t *testing.T, store *metastore.Store, topic string, segments int) metastore.Fence {
	listed, err := store.ListSegments(t.Context(), topic, 0, 0, 0)
	require.NoError(t, err)
	require.Len(t, listed, segments)
	_, err = store.GetCommittedOffset(t.Context(), "g", topic, 0)
	require.NoError(t, err)
	lease, err := store.GetPartitionLease(t.Context(), metastore.LeaseKey{Topic: topic})
	require.NoError(t, err)
	require.EqualValues(t, 1, lease.Epoch)
	return lease.Fence()
}

func TestClientIsStruckMidCascade(t *testing.T) {
	const segments = 4
	eachVictim(t, "mid-cascade", 4, func(t *testing.T, backend testenv.Backend, signal syscall.Signal, seed uint64) history.Stats {
		dsn, ctx := backend.DSN(t), t.Context()
		store := testenv.Open(t, impatient(dsn, signal))
		var topic string
		var old metastore.Fence
		v := catch(t, signal, seed, func() *victim {
			topic += "t"
			testenv.Fill(t, store, topic)
			for n := range int64(segments - 1) {
				require.NoError(t, store.AddSegment(ctx, metastore.SegmentInfo{Topic: topic, BaseOffset: 10 + n, EndOffset: 10 + n}, metastore.Unfenced))
			}
			old = requireFilled(t, store, topic, segments)
			return spawn(t, "delete", dsn, topic)
		})

		_, err := store.GetTopic(ctx, topic)
		applied := errors.Is(err, metastore.ErrNotFound)
		if applied {
			leases, leasesErr := store.ListPartitionLeases(ctx, metastore.LeaseFilter{Topic: topic, IncludeEnded: true})
			offsets, offsetsErr := store.ListConsumerOffsets(ctx, metastore.OffsetFilter{Topic: topic})
			require.NoError(t, errors.Join(leasesErr, offsetsErr))
			require.Zero(t, len(leases)+len(offsets), "nothing of a deleted topic shows")
		}
		v.despite(t, dsn, signal, func() error {
			if err := store.DeleteTopic(ctx, topic); !errors.Is(err, metastore.ErrNotFound) {
				return err
			}
			return nil
		})
		if !applied { // its delete may yet land, and would rightly take a new topic of the name
			v.finish(t, signal)
		}
		testenv.Fill(t, store, topic)
		if applied {
			v.finish(t, signal)
		}
		requireFilled(t, store, topic, 1)
		require.ErrorIs(t, store.UpdateHighWatermark(ctx, topic, 0, 99, old), metastore.ErrFenced)
		return history.Stats{}
	})
}
