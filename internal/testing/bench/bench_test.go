package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
)

const callers = 64

// DynamoDB is not among these: an emulator's timings say nothing, so its tests count requests instead.
var timed = []testenv.Backend{testenv.SQLite, testenv.Postgres, testenv.Cockroach, consulenv.Backend}

// arena is a store whose agent "a" holds every partition of the topic "t" for the group "g".
type arena struct {
	*testing.B
	baselines
	backend testenv.Backend
	dsn     string
	store   *metastore.Store
	leases  []metastore.PartitionLease
}

func inArenas(b *testing.B, backends []testenv.Backend, partitions int, run func(arena)) {
	for _, backend := range backends {
		b.Run("backend="+backend.Name, func(b *testing.B) {
			a := arena{B: b, backend: backend, dsn: backend.DSN(b)}
			a.store = testenv.Open(b, a.dsn)
			a.leases = testenv.LeaseAll(b, a.store, "t", "g", partitions)
			a.baselines = baselinesFor(b, backend, a.dsn, a.store)
			run(a)
		})
	}
}

// contender cycles an operation over the leases.
func (a arena) contender(name string, callers int, op operation) *contender {
	return &contender{name: name, callers: callers, call: func(n int) error { return op(a.Context(), a.leases[n%len(a.leases)], n) }}
}

func (a arena) commit(ctx context.Context, l metastore.PartitionLease, n int) error {
	return testenv.Commit(ctx, a.store, l, int64(n))
}

// renew asks for ever longer, so that each renewal is a change that must be made durable.
func (a arena) renew(ctx context.Context, l metastore.PartitionLease, n int) error {
	_, err := a.store.AcquirePartitionLease(ctx, l.LeaseKey, "a", 2*time.Hour+time.Duration(n)*time.Millisecond)
	return err
}

func (a arena) get(ctx context.Context, l metastore.PartitionLease, _ int) error {
	_, err := a.store.GetPartitionLease(ctx, l.LeaseKey)
	return err
}

func BenchmarkCommit64(b *testing.B) {
	inArenas(b, timed, callers, func(a arena) {
		ours, plain := a.contender("ours", callers, a.commit), a.contender("plain", callers, a.plainCommit)
		bare, alone := a.contender("bare", callers, a.bareCommit), a.contender("alone", 1, a.commit)
		race(a.B, ours, plain, bare, alone)
		record(a.B, ours, plain, fmt.Sprintf("%.0f/s: %.1fx plain's rate, %.1fx bare's, %.1fx one goroutine's",
			1e9/ours.cost(), plain.cost()/ours.cost(), bare.cost()/ours.cost(), alone.cost()/ours.cost()))
	})
}

func alone(b *testing.B, pick func(arena) (ours, plain, bare operation)) {
	inArenas(b, timed, callers, func(a arena) {
		oursOp, plainOp, bareOp := pick(a)
		ours, plain, bare := a.contender("ours", 1, oursOp), a.contender("plain", 1, plainOp), a.contender("bare", 1, bareOp)
		race(a.B, ours, plain, bare)
		record(a.B, ours, bare, fmt.Sprintf("%.2fx bare's time, %.2fx plain's", ours.cost()/bare.cost(), ours.cost()/plain.cost()))
	})
}

func BenchmarkCommitAlone(b *testing.B) {
	alone(b, func(a arena) (_, _, _ operation) { return a.commit, a.plainCommit, a.bareCommit })
}

func BenchmarkRenewAlone(b *testing.B) {
	alone(b, func(a arena) (_, _, _ operation) { return a.renew, a.plainRenew, a.bareRenew })
}

func BenchmarkGetLease(b *testing.B) {
	alone(b, func(a arena) (_, _, _ operation) { return a.get, a.plainGet, a.bareGet })
}

// The loop is timed over as many of the leases as fit its slices, and scaled to all of them.
func BenchmarkRenew10000(b *testing.B) {
	const count = 10_000
	inArenas(b, timed, count, func(a arena) {
		keys := testenv.Keys("t", "g", count)
		single := a.contender("single", 1, a.renew)
		batch := one("batch", func(int) error {
			leases, err := a.store.AcquirePartitionLeases(a.Context(), keys, "a", 2*time.Hour+time.Duration(single.next)*time.Millisecond)
			if len(leases) != count {
				return cmp.Or(err, errNoChange)
			}
			return err
		})
		race(a.B, batch, single)
		record(a.B, batch, single, fmt.Sprintf("%.0fx as fast as a loop", count*single.cost()/batch.cost()))
	})
}

func BenchmarkAcquireRelease(b *testing.B) {
	inArenas(b, []testenv.Backend{consulenv.Backend}, 1, func(a arena) {
		client, folder := consulClient(a.B, a.dsn)
		session, _, err := client.Session().CreateNoChecks(&api.SessionEntry{TTL: "10m", LockDelay: time.Nanosecond}, nil)
		require.NoError(a, err)
		lock, err := client.LockOpts(&api.LockOptions{Key: folder + "lock", Session: session})
		require.NoError(a, err)
		ours := one("ours", func(int) error {
			lease, err := a.store.AcquirePartitionLease(a.Context(), metastore.LeaseKey{Topic: "t"}, "a", time.Minute)
			if err != nil {
				return err
			}
			return a.store.ReleasePartitionLease(a.Context(), lease)
		})
		peer := one("api.Lock", func(int) error {
			if _, err := lock.Lock(nil); err != nil {
				return err
			}
			return lock.Unlock()
		})
		race(a.B, ours, peer)
		record(a.B, ours, peer, fmt.Sprintf("%.2fx api.Lock's time", ours.cost()/peer.cost()))
		_, err = client.Session().Destroy(session, nil)
		require.NoError(a, err)
	})
}

// The few segments have a store of their own, so that the many do not slow their lookups too.
func BenchmarkFindSegment(b *testing.B) {
	inArenas(b, timed, 1, func(large arena) {
		small := large
		small.dsn = large.backend.DSN(large.B)
		small.store = testenv.Open(large.B, small.dsn)
		_, err := small.store.CreateTopic(large.Context(), metastore.Topic{Name: "t", PartitionCount: 1})
		require.NoError(large, err)
		small.baselines = baselinesFor(large.B, large.backend, small.dsn, small.store)
		among := func(a arena, count int) *contender {
			a.loadSegments(0, count)
			random := rand.New(rand.NewPCG(1, 0))
			return one(fmt.Sprint("among", count), func(int) error {
				_, err := a.store.FindSegmentForOffset(a.Context(), "t", 0, random.Int64N(int64(count)*10))
				return err
			})
		}
		count := 1_000_000
		if large.backend.Name == consulenv.Backend.Name {
			count = 100_000
		}
		many, few := among(large, count), among(small, 1000)
		race(large.B, many, few)
		record(large.B, many, few, fmt.Sprintf("%.2fx the time", many.cost()/few.cost()))
	})
}

// An iteration creates, leases, lists and deletes a topic of each size.
func BenchmarkWideTopic(b *testing.B) {
	inArenas(b, []testenv.Backend{testenv.SQLite, testenv.Postgres}, 1, func(a arena) {
		allocated := map[int]float64{}
		cycle := func(count int) *contender {
			return one(fmt.Sprint("partitions", count), func(int) error {
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				testenv.LeaseAll(a, a.store, "wide", "g", count)
				_, partitionsErr := a.store.ListPartitions(a.Context(), "wide")
				_, leasesErr := a.store.ListPartitionLeases(a.Context(), metastore.LeaseFilter{Topic: "wide"})
				err := errors.Join(partitionsErr, leasesErr, a.store.DeleteTopic(a.Context(), "wide"))
				runtime.ReadMemStats(&after)
				allocated[count] = float64(after.TotalAlloc - before.TotalAlloc)
				return err
			})
		}
		wide, narrow := cycle(100_000), cycle(10_000)
		race(a.B, wide, narrow)
		a.ReportMetric(allocated[100_000], wide.name+"-B/op")
		a.ReportMetric(allocated[10_000], narrow.name+"-B/op")
		record(a.B, wide, narrow, fmt.Sprintf("%.1fx the time, %.1fx the memory allocated", wide.cost()/narrow.cost(), allocated[100_000]/allocated[10_000]))
	})
}
