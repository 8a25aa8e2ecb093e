package testenv

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
)

// Sample fills a store with data that a careless copy or migration would change. The released
// stores in the tests were written by it, so what it writes must stay as it is.
func Sample(tb testing.TB, store *metastore.Store) {
	tb.Helper()
	ctx, created := tb.Context(), time.Date(2026, 1, 2, 3, 4, 5, 6e6, time.UTC)
	const awkward = "é😀 \"'\\/#%\t\n\x1b\u2028\ufeff"
	for _, topic := range []metastore.Topic{
		{Name: "orders", PartitionCount: 12, Retention: 7*24*time.Hour + 1, Config: map[string]string{"": "", awkward: awkward}, CreatedAt: created},
		{Name: "orders2", PartitionCount: 1, CreatedAt: time.UnixMilli(0), BaseEpoch: 1<<53 + 1},
	} {
		_, err := store.CreateTopic(ctx, topic)
		require.NoError(tb, err)
	}
	for _, partition := range []int32{2, 10} {
		for _, base := range []int64{0, 100, math.MaxInt64 - 9} {
			require.NoError(tb, store.AddSegment(ctx, metastore.SegmentInfo{
				ID: awkward, Topic: "orders", Partition: partition, BaseOffset: base, EndOffset: base + 9,
				RecordCount: 10, SizeBytes: 1<<53 + 1, Bucket: "logs", Key: "a/b", CreatedAt: created,
			}, metastore.Unfenced))
		}
		require.NoError(tb, store.UpdateHighWatermark(ctx, "orders", partition, 110, metastore.Unfenced))
		for group, offset := range map[string]int64{"billing": 40, awkward: 0} {
			committed := metastore.ConsumerOffset{ConsumerGroup: group, Topic: "orders", Partition: partition, Offset: offset, Metadata: awkward}
			require.NoError(tb, store.CommitOffset(ctx, committed, metastore.Unfenced))
		}
	}
	for range 3 { // so that the highest epoch on orders is 3
		require.NoError(tb, store.RegisterAgent(ctx, metastore.AgentInfo{ID: "sampler"}))
		_, err := store.AcquirePartitionLease(ctx, metastore.LeaseKey{Topic: "orders", Partition: 2, ConsumerGroup: "billing"}, "sampler", time.Hour)
		require.NoError(tb, err)
		require.NoError(tb, store.DeregisterAgent(ctx, "sampler"))
	}
}

// Data is what a copy carries.
type Data struct {
	Topics     []metastore.Topic
	Partitions []metastore.Partition
	Segments   []metastore.SegmentInfo
	Offsets    []metastore.ConsumerOffset
}

// Read returns a store's data, less what a copy changes: topic IDs, BaseEpoch and commit times.
func Read(tb testing.TB, store *metastore.Store) (d Data) {
	tb.Helper()
	var err error
	d.Topics, err = store.ListTopics(tb.Context())
	require.NoError(tb, err)
	for i, topic := range d.Topics {
		d.Topics[i].ID, d.Topics[i].BaseEpoch = "", 0
		partitions, err := store.ListPartitions(tb.Context(), topic.Name)
		require.NoError(tb, err)
		d.Partitions = append(d.Partitions, partitions...)
		for _, p := range partitions {
			segments, err := store.ListSegments(tb.Context(), topic.Name, p.ID, 0, 0)
			require.NoError(tb, err)
			d.Segments = append(d.Segments, segments...)
		}
	}
	d.Offsets, err = store.ListConsumerOffsets(tb.Context(), metastore.OffsetFilter{})
	require.NoError(tb, err)
	for i := range d.Offsets {
		d.Offsets[i].CommittedAt = time.Time{}
	}
	return d
}

// NextEpoch returns the epoch of a new lease on a key, and ends the lease.
func NextEpoch(tb testing.TB, store *metastore.Store, key metastore.LeaseKey) int64 {
	tb.Helper()
	require.NoError(tb, store.RegisterAgent(tb.Context(), metastore.AgentInfo{ID: "prober"}))
	lease, err := store.AcquirePartitionLease(tb.Context(), key, "prober", time.Hour)
	require.NoError(tb, err)
	require.NoError(tb, store.DeregisterAgent(tb.Context(), "prober"))
	return lease.Epoch
}
