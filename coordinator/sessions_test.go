package coordinator_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator"
)

const session = 4 * time.Second

// cable is an observer that can cut a store off: from then on its calls hang.
type cable struct {
	cut   atomic.Bool
	calls atomic.Int64
}

func (c *cable) StoreCall(ctx context.Context, _, _ string) (context.Context, func(error)) {
	if c.calls.Add(1); c.cut.Load() {
		<-ctx.Done()
	}
	return ctx, func(error) {}
}

// joinWithSession starts a member that has a session, an address and a cable to cut.
func (w *world) joinWithSession(address string) (*node, *cable) {
	cfg, c := w.config("t"), new(cable)
	cfg.SessionTimeout, cfg.LeaseTTL, cfg.Agent.Address = session, time.Hour, address
	return w.startOn(metastore.New(w.store, metastore.WithObserver(c)), cfg, nil), c
}

func TestASessionBoundsWhatACrashCosts(t *testing.T) {
	inWorld(t, func(w *world) {
		w.topic("t", 4)
		crashes, cable := w.joinWithSession("")
		w.joinWithSession("")
		w.run(10 * session)
		assert.True(t, crashes.Status().Joined)
		cable.cut.Store(true)
		w.run(session - session/8)
		assert.Zero(t, w.shares()[0], "its handlers end an eighth of the timeout before it must be expired")
		assert.False(t, crashes.Status().Joined)
		w.run(session/8 + poll)
		assert.Equal(t, []int{0, 4}, w.shares())
	})
}

func TestWithoutSessionsInTheBackendLeasesLastTheTimeout(t *testing.T) {
	inWorld(t, func(w *world) {
		w.topic("t", 2)
		cfg := w.config("t")
		cfg.SessionTimeout, cfg.LeaseTTL = ttl, time.Hour
		crashes := w.start(cfg, nil)
		w.join("t")
		w.run(2 * ttl)
		w.crash(crashes)
		w.run(ttl + 2*poll)
		w.requireBalanced("after the timeout")
	})
}

func TestARouterFindsOwnersUntilTheirSessionRunsOut(t *testing.T) {
	inWorld(t, func(w *world) {
		ctx, reads := w.t.Context(), new(cable)
		w.topic("t", 1)
		router, err := coordinator.NewRouter(metastore.New(w.store, metastore.WithObserver(reads)), coordinator.RouterConfig{ConsumerGroup: "g"})
		require.NoError(t, err)
		_, err = router.Owner(ctx, "t", 0)
		assert.ErrorIs(t, err, metastore.ErrNotFound)

		_, cable := w.joinWithSession("host:1")
		w.run(poll / 2)
		reads.calls.Store(0)
		var askers sync.WaitGroup
		for range 100 {
			askers.Go(func() {
				owner, err := router.Owner(ctx, "t", 0)
				assert.NoError(t, err, "no owner is not cached")
				assert.Equal(t, "host:1", owner.Address)
			})
		}
		askers.Wait()
		assert.EqualValues(t, 3, reads.calls.Load(), "those who ask together share one lookup")

		cable.cut.Store(true)
		w.run(session + time.Second)
		_, err = w.store.GetPartitionLease(ctx, metastore.LeaseKey{Topic: "t", ConsumerGroup: "g"})
		require.NoError(t, err, "nobody is there to expire it")
		_, err = router.Owner(ctx, "t", 0)
		assert.ErrorIs(t, err, metastore.ErrNotFound)
	})
}

func TestABadRouterConfigNamesItsField(t *testing.T) {
	inWorld(t, func(w *world) {
		for field, cfg := range map[string]coordinator.RouterConfig{"MaxAge": {MaxAge: -1}, "ConsumerGroup": {ConsumerGroup: "\x00"}} {
			_, err := coordinator.NewRouter(w.store, cfg)
			assert.ErrorIs(t, err, metastore.ErrInvalid)
			assert.ErrorContains(t, err, field)
		}
	})
}

func TestOwnerGivesTheAddressThatTwoCoordinatorsShare(t *testing.T) {
	inWorld(t, func(w *world) {
		w.topic("t", 1)
		for _, group := range []string{"", "g"} {
			cfg := w.config("t")
			cfg.Agent, cfg.ConsumerGroup = metastore.AgentInfo{ID: "host", Address: "host:1"}, group
			w.start(cfg, idle)
		}
		w.run(poll)
		for _, n := range w.nodes {
			owner, err := n.Owner(w.t.Context(), "t", 0)
			require.NoError(t, err)
			assert.Equal(t, []string{n.AgentID(), "host:1"}, []string{owner.ID, owner.Address})
		}
	})
}

func idle(ctx context.Context, _ *coordinator.Assignment) error {
	<-ctx.Done()
	return nil
}

func TestStatusSaysWhatRunsDrainsAndFails(t *testing.T) {
	inWorld(t, func(w *world) {
		w.topic("t", 2)
		broken := errors.New("broken pipe")
		n := w.start(w.config("t"), func(ctx context.Context, a *coordinator.Assignment) error {
			if a.Fence().Partition == 1 {
				return broken
			}
			<-ctx.Done()
			time.Sleep(2 * poll)
			return nil
		})
		w.run(poll)
		first := []coordinator.PartitionStatus{{Topic: "t", Epoch: 1}}
		status := n.Status()
		assert.WithinDuration(t, time.Now(), status.LastHeartbeat, poll)
		assert.Equal(t, coordinator.Status{
			Joined: true, LastHeartbeat: status.LastHeartbeat, Running: first,
			Failing: []coordinator.PartitionStatus{{Topic: "t", Partition: 1, Epoch: 1, LastError: broken}},
		}, status)
		w.leave(n)
		w.run(poll)
		assert.Equal(t, first, n.Status().Draining)
		require.NoError(t, <-n.result)
		status = n.Status()
		assert.Equal(t, coordinator.Status{LastHeartbeat: status.LastHeartbeat}, status)
	})
}

// blockedLog is a logger's output that takes nothing until it is closed.
type blockedLog chan struct{}

func (l blockedLog) Write(p []byte) (int, error) {
	<-l
	return len(p), nil
}

func TestALoggerThatBlocksCostsNoLease(t *testing.T) {
	inWorld(t, func(w *world) {
		w.topic("t", 2)
		cfg, log := w.config("t"), make(blockedLog)
		defer close(log)
		cfg.Logger = slog.New(slog.NewTextHandler(log, nil))
		w.start(cfg, nil)
		w.run(poll)
		w.requireUndisturbed("the log is stuck", func() { w.run(3 * ttl) })
		w.requireBalanced("the log is stuck")
	})
}

func TestAHandlerThatIsFencedHasItsLeaseChecked(t *testing.T) {
	inWorld(t, func(w *world) {
		w.topic("t", 1)
		var fenced atomic.Int64
		cfg := w.config("t")
		cfg.ConsumerGroup, cfg.SessionTimeout, cfg.LeaseTTL = "", session, time.Hour
		w.startOn(w.store, cfg, func(ctx context.Context, a *coordinator.Assignment) error {
			for ctx.Err() == nil {
				if err := w.store.UpdateHighWatermark(ctx, "t", 0, a.Lease().Epoch, a.Fence()); errors.Is(err, metastore.ErrFenced) {
					fenced.Add(1)
					return err
				}
				time.Sleep(tick)
			}
			return nil
		})
		w.run(4 * session)

		ctx, key := t.Context(), metastore.LeaseKey{Topic: "t"}
		first, err := w.store.GetPartitionLease(ctx, key)
		require.NoError(t, err)
		require.NoError(t, w.store.ReleasePartitionLease(ctx, first))
		require.NoError(t, w.store.RegisterAgent(ctx, metastore.AgentInfo{ID: "visitor"}))
		visit, err := w.store.AcquirePartitionLease(ctx, key, "visitor", time.Minute)
		require.NoError(t, err)
		require.NoError(t, w.store.ReleasePartitionLease(ctx, visit))
		w.run(3 * poll)

		partition, err := w.store.GetPartition(ctx, "t", 0)
		require.NoError(t, err)
		assert.Greater(t, partition.HighWatermark, visit.Epoch, "it writes under a new epoch")
		assert.EqualValues(t, 1, fenced.Load())
	})
}

func TestAnotherFencesRefusalCostsNoLease(t *testing.T) {
	inWorld(t, func(w *world) {
		w.topic("t", 1)
		var runs atomic.Int64
		w.startOn(w.store, w.config("t"), func(_ context.Context, a *coordinator.Assignment) error {
			runs.Add(1)
			assert.EqualValues(t, 1, a.Lease().Epoch)
			return metastore.ErrFenced
		})
		w.run(ttl)
		assert.Greater(t, runs.Load(), int64(3))
	})
}
