package overview

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/metastore/metastore"
)

// Lag is how far one group is behind.
type Lag struct {
	Group  string           `json:"group"`
	Lag    int64            `json:"lag"`
	Topics map[string]int64 `json:"topics"`
}

// ReadLag reads a group's lag on the topics named, or with none on those where it has an offset or
// has had a lease. A missing topic, or a group that is nowhere, is ErrNotFound and not a lag of 0.
func ReadLag(ctx context.Context, store *metastore.Store, group string, topics []string) (result Lag, err error) {
	if len(topics) == 0 {
		if topics, err = topicsOf(ctx, store, group); err != nil {
			return Lag{}, err
		}
	}
	result = Lag{Group: group, Topics: map[string]int64{}}
	for _, topic := range slices.Compact(slices.Sorted(slices.Values(topics))) {
		offsets, err := store.ListConsumerOffsets(ctx, metastore.OffsetFilter{ConsumerGroup: group, Topic: topic})
		if err != nil {
			return Lag{}, err
		}
		partitions, err := store.ListPartitions(ctx, topic)
		if err != nil {
			return Lag{}, err
		}
		result.Topics[topic] = lag(partitions, offsets)
		result.Lag = add(result.Lag, result.Topics[topic])
	}
	return result, nil
}

func topicsOf(ctx context.Context, store *metastore.Store, group string) (topics []string, err error) {
	offsets, err := store.ListConsumerOffsets(ctx, metastore.OffsetFilter{ConsumerGroup: group})
	if err != nil {
		return nil, err
	}
	leases, err := store.ListPartitionLeases(ctx, metastore.LeaseFilter{ConsumerGroup: &group, IncludeEnded: true})
	if err != nil {
		return nil, err
	}
	for _, offset := range offsets {
		topics = append(topics, offset.Topic)
	}
	for _, lease := range leases {
		topics = append(topics, lease.Topic)
	}
	if len(topics) == 0 {
		return nil, fmt.Errorf("%w: group %q has no offset and no lease", metastore.ErrNotFound, group)
	}
	return topics, nil
}

// lag sums the watermarks less one group's offsets. A partition with no commit counts from 0, and
// one whose commit is past its watermark counts as none.
func lag(partitions []metastore.Partition, offsets []metastore.ConsumerOffset) (total int64) {
	committed := make(map[int32]int64, len(offsets))
	for _, o := range offsets {
		committed[o.Partition] = o.Offset
	}
	for _, p := range partitions {
		total = add(total, max(0, p.HighWatermark-committed[p.ID]))
	}
	return total
}

// add stops at the top of the range, where a wrapped sum would read as no lag.
func add(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }
