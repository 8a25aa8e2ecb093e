package consul

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testenv"
)

func BenchmarkAcquireAndRelease(b *testing.B) {
	dsn, ctx := testenv.Consul.DSN(b), b.Context()
	store, in := testenv.Open(b, dsn), inspect(b, dsn)
	testenv.Lease(b, store, "orders", "a", time.Hour)
	b.Run("store", func(b *testing.B) {
		for b.Loop() {
			lease, err := store.AcquirePartitionLease(ctx, leader, "a", time.Hour)
			require.NoError(b, err)
			require.NoError(b, store.ReleasePartitionLease(ctx, lease))
		}
	})
	b.Run("api.Lock", func(b *testing.B) {
		lock, err := in.LockOpts(&api.LockOptions{Key: in.root + "lock", Session: in.sessions()[0].ID})
		require.NoError(b, err)
		for b.Loop() {
			require.NoError(b, errOf(lock.Lock(nil)))
			require.NoError(b, lock.Unlock())
		}
	})
}

func BenchmarkRenewTenThousand(b *testing.B) {
	store, ctx, keys := testenv.Open(b, testenv.Consul.DSN(b)), b.Context(), testenv.Keys("orders", "", 10_000)
	require.NoError(b, errOf(store.CreateTopic(ctx, metastore.Topic{Name: "orders", PartitionCount: int32(len(keys))})))
	require.NoError(b, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "a"}))
	require.NoError(b, errOf(store.AcquirePartitionLeases(ctx, keys, "a", time.Hour)))
	b.Run("batch", func(b *testing.B) {
		for b.Loop() {
			require.NoError(b, errOf(store.AcquirePartitionLeases(ctx, keys, "a", time.Hour)))
		}
	})
	b.Run("loop", func(b *testing.B) {
		for b.Loop() {
			for _, key := range keys {
				require.NoError(b, errOf(store.AcquirePartitionLease(ctx, key, "a", time.Hour)))
			}
		}
	})
}

func BenchmarkFindSegment(b *testing.B) {
	const size = 1 << 20
	for _, n := range []int64{1000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			dsn, ctx := testenv.Consul.DSN(b), b.Context()
			store, in := testenv.Open(b, dsn), inspect(b, dsn)
			require.NoError(b, errOf(store.CreateTopic(ctx, metastore.Topic{Name: "orders", PartitionCount: 1})))
			// What appending would leave, written in bulk because appending takes minutes.
			var (
				ops         api.KVTxnOps
				ends, index []int64
				p           = page{dir: in.partitionDir(pages, "orders", 0)}
			)
			for i := range n {
				if len(ends) == pageSize {
					index = append(index, ends[pageSize-1])
					ops, ends = append(ops, set(p.dir+offsetName(ends[pageSize-1]), encode(ends))), nil
				}
				s := segment(i*size, (i+1)*size-1)
				ends = append(ends, s.EndOffset)
				ops = append(ops, set(in.partitionDir(segments, "orders", 0)+offsetName(s.EndOffset), encode(segmentRecord(s))))
			}
			for some := range slices.Chunk(append(ops, set(p.tailKey(), encode(ends)), set(p.indexKey(), encode(index))), maxOps) {
				ok, _, _, err := in.KV().Txn(some, nil)
				require.True(b, ok, err)
			}
			for b.Loop() {
				require.NoError(b, errOf(store.FindSegmentForOffset(ctx, "orders", 0, rand.Int64N(n*size))))
			}
		})
	}
}
