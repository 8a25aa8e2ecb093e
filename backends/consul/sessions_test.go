package consul

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
)

func TestLeaseIsLockedByItsHoldersSession(t *testing.T) {
	var c clock
	dsn, ctx := consulenv.Backend.DSN(t), t.Context()
	store, in := testenv.Open(t, dsn, c.option()), inspect(t, dsn)
	testenv.Lease(t, store, "orders", "a", time.Second)
	sessions := in.sessions()
	require.Len(t, sessions, 1)
	assert.Empty(t, append(sessions[0].Checks, sessions[0].NodeChecks...))
	assert.Equal(t, sessions[0].ID, in.lock(leader))

	c.advance(time.Second)
	require.NoError(t, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "b"}))
	lease, err := store.AcquirePartitionLease(ctx, leader, "b", time.Second)
	require.NoError(t, err)
	assert.Equal(t, in.tree(in.key(registrations, "b"))[0].Session, in.lock(leader), "a takeover moves the lock")
	require.NoError(t, store.ReleasePartitionLease(ctx, lease))
	assert.Empty(t, in.lock(leader))

	require.NoError(t, errOf(store.AcquirePartitionLease(ctx, leader, "b", time.Second)))
	require.NoError(t, store.DeregisterAgent(ctx, "b"))
	assert.Empty(t, in.lock(leader))
}

func TestDestroyedSessionEndsNoLease(t *testing.T) {
	var c clock
	dsn, ctx := consulenv.Backend.DSN(t), t.Context()
	store, in := testenv.Open(t, dsn, c.option()), inspect(t, dsn)
	lease := testenv.Lease(t, store, "orders", "a", time.Minute)
	require.NoError(t, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "b"}))

	for _, heartbeatFirst := range []bool{false, true} {
		in.destroySession(in.lock(leader))
		require.Empty(t, in.lock(leader))
		c.advance(time.Minute - time.Millisecond)
		require.ErrorIs(t, errOf(store.AcquirePartitionLease(ctx, leader, "b", time.Minute)), metastore.ErrConflict)
		require.NoError(t, store.UpdateHighWatermark(ctx, "orders", 0, 1, lease.Fence()))
		if heartbeatFirst {
			require.NoError(t, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "a"}))
		}
		renewed, err := store.AcquirePartitionLease(ctx, leader, "a", time.Minute)
		require.NoError(t, err)
		assert.Equal(t, lease.Fence(), renewed.Fence())
		assert.NotEmpty(t, in.lock(leader), "a renewal locks the key again")
		assert.Len(t, in.sessions(), 2)
	}

	in.destroySession(in.lock(leader))
	c.advance(time.Minute)
	taken, err := store.AcquirePartitionLease(ctx, leader, "b", time.Minute)
	require.NoError(t, err)
	assert.EqualValues(t, 2, taken.Epoch)
}

func TestSessionsDoNotLeak(t *testing.T) {
	var c clock
	p, ctx := newProxy(t, consulenv.Backend.DSN(t)), t.Context()
	store, in := testenv.Open(t, p.dsn, c.option()), p.upstream
	var racers sync.WaitGroup
	for i := range 8 {
		racers.Go(func() { assert.NoError(t, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "a"})) })
		racers.Go(func() { _ = store.RegisterAgent(ctx, metastore.AgentInfo{ID: fmt.Sprint(i), Address: "x:1"}) })
	}
	racers.Wait()
	require.Len(t, in.sessions(), 2, "lost races")

	c.advance(metastore.HeartbeatTimeout)
	require.NoError(t, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "b", Address: "x:1"}))
	require.Len(t, in.sessions(), 2, "an eviction")

	p.loseReply(to("/v1/session/destroy"))
	require.NoError(t, store.DeregisterAgent(ctx, "a"))
	p.loseReply(exchange.isWrite)
	require.ErrorIs(t, store.DeregisterAgent(ctx, "b"), metastore.ErrUnavailable)
	require.Empty(t, in.sessions(), "deregistrations")

	for _, lost := range []func(exchange) bool{to("/v1/session/create"), exchange.isWrite} {
		p.loseReply(lost)
		require.ErrorIs(t, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "c"}), metastore.ErrUnavailable)
		require.Empty(t, in.sessions(), "a lost reply")
	}

	short, cancel := context.WithCancel(ctx)
	defer cancel()
	p.loseReply(func(e exchange) bool {
		if e.isWrite() {
			cancel()
		}
		return e.isWrite()
	})
	require.ErrorIs(t, store.RegisterAgent(short, metastore.AgentInfo{ID: "d"}), context.Canceled)
	require.NoError(t, store.Close())
	require.Empty(t, in.sessions(), "a caller that gave up")
}

func TestServerRestartKeepsLeasesAndEpochs(t *testing.T) {
	consulenv.Backend.MaySpawn(t)
	t.Parallel()
	var c clock
	server, ctx := startServer(t, ""), t.Context()
	store := testenv.Open(t, server.DSN, c.option())
	lease := testenv.Lease(t, store, "orders", "a", time.Minute)
	require.NoError(t, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "b"}))

	server.Kill()
	require.ErrorIs(t, errOf(store.GetTopic(ctx, "orders")), metastore.ErrUnavailable)
	require.ErrorIs(t, store.UpdateHighWatermark(ctx, "orders", 0, 1, lease.Fence()), metastore.ErrUnavailable)
	require.NoError(t, server.Start(ctx))

	c.advance(time.Minute - time.Millisecond)
	held, err := store.GetPartitionLease(ctx, leader)
	require.NoError(t, err)
	assert.Equal(t, lease, held)
	require.ErrorIs(t, errOf(store.AcquirePartitionLease(ctx, leader, "b", time.Minute)), metastore.ErrConflict)
	c.advance(time.Millisecond)
	require.NoError(t, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "b"}))
	taken, err := store.AcquirePartitionLease(ctx, leader, "b", time.Minute)
	require.NoError(t, err)
	assert.EqualValues(t, 2, taken.Epoch)
	assert.ErrorIs(t, store.UpdateHighWatermark(ctx, "orders", 0, 1, lease.Fence()), metastore.ErrFenced)
}
