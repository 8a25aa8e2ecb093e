package dynamodb

import (
	"context"
	"errors"
	"slices"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// CommitOffset is sent once: a stray copy could undo a later commit.
func (b *backend) CommitOffset(ctx context.Context, o metastore.ConsumerOffset, fence metastore.Fence) error {
	return b.writeLeaseItem(ctx, driver.OffsetKey(o), fence, once, change{
		update: "SET #offset = :offset, #metadata = :metadata, #committed = :now",
		values: item{"offset": number(o.Offset), "metadata": text(o.Metadata), "now": instant(b.now())},
	})
}

func (b *backend) ListConsumerOffsets(ctx context.Context, filter metastore.OffsetFilter) ([]metastore.ConsumerOffset, error) {
	leaseItems, err := b.offsetItems(ctx, filter)
	if err != nil {
		return nil, err
	}
	var offsets []metastore.ConsumerOffset
	for _, s := range leaseItems {
		o := metastore.ConsumerOffset{
			ConsumerGroup: s.lease.ConsumerGroup, Topic: s.lease.Topic, Partition: s.lease.Partition,
			Offset: s.number("offset"), Metadata: s.text("metadata"), CommittedAt: s.instant("committed"),
		}
		if s.has("offset") && driver.OffsetMatches(filter, o) {
			offsets = append(offsets, o)
		}
	}
	slices.SortFunc(offsets, driver.CompareOffsets)
	return offsets, nil
}

func (b *backend) offsetItems(ctx context.Context, f metastore.OffsetFilter) ([]listedLeaseItem, error) {
	if f.Topic == "" || f.ConsumerGroup == "" || f.Partition == nil {
		return b.listLeaseItems(ctx, f.Topic, optional(f.ConsumerGroup))
	}
	k := metastore.LeaseKey{Topic: f.Topic, Partition: *f.Partition, ConsumerGroup: f.ConsumerGroup}
	h, leaseItem, err := b.readLeaseItem(ctx, k)
	if errors.Is(err, driver.ErrNoPartition) {
		return nil, nil
	}
	return []listedLeaseItem{{leaseItem, k, h.id}}, err
}

// DeleteConsumerGroup keeps the lease items, for their epochs.
func (b *backend) DeleteConsumerGroup(ctx context.Context, group string) error {
	leaseItems, err := b.listLeaseItems(ctx, "", &group)
	if err != nil {
		return err
	}
	leaseItems = slices.DeleteFunc(leaseItems, func(s listedLeaseItem) bool { return !s.has("offset") })
	return parallel(len(leaseItems), func(i int) error {
		_, err := b.update(ctx, once, change{key: leaseItems[i].key(), update: "REMOVE #offset, #metadata, #committed", condition: ifPresent})
		if isConditionFailure(err) {
			return nil
		}
		return err
	})
}
