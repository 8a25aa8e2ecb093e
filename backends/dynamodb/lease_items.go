package dynamodb

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// leaseKeyOf reverses leaseItemKey.
func leaseKeyOf(topic string, leaseItem item) metastore.LeaseKey {
	sk := leaseItem.key().sk
	cut := strings.LastIndexByte(sk, '#')
	partition, _ := strconv.ParseInt(sk[cut+1:], 10, 32) // leaseItemKey wrote it
	return metastore.LeaseKey{Topic: topic, Partition: int32(partition), ConsumerGroup: sk[min(len("000"), max(cut, 0)):max(cut, 0)]}
}

// writeLeaseItem updates a lease item under a fence. If the fence is good and c's own condition is false,
// there was nothing to do.
func (b *backend) writeLeaseItem(ctx context.Context, k metastore.LeaseKey, fence metastore.Fence, r repeat, c change) error {
	return driver.Retry(ctx, func() error {
		if fence == metastore.Unfenced {
			return b.writeUnfenced(ctx, k, r, c)
		}
		h, err := b.readHeader(ctx, k.Topic)
		switch {
		case err != nil:
			return err
		case !h.has(k.Partition):
			return driver.ErrNoPartition
		case h.id != fence.TopicID:
			return driver.CheckFence(fence, h.id, 0)
		}
		leaseItem, err := b.update(ctx, r, c.on(leaseItemKey(h.id, k), "#epoch = :fence", item{"fence": number(fence.Epoch)}))
		if !isConditionFailure(err) {
			return err
		}
		if leaseItem == nil {
			if err := b.checkSameTopic(ctx, h); err != nil {
				return err
			}
		}
		return driver.CheckFence(fence, h.id, leaseItem.number("epoch"))
	})
}

func (b *backend) writeUnfenced(ctx context.Context, k metastore.LeaseKey, r repeat, c change) error {
	h, leaseItem, err := b.readLeaseItem(ctx, k)
	if err != nil {
		return err
	}
	if leaseItem == nil {
		return b.transact(ctx, repeatable, h.existsCheck(), c.on(leaseItemKey(h.id, k), ifAbsent, nil))
	}
	if leaseItem, err = b.update(ctx, r, c.on(leaseItemKey(h.id, k), ifPresent, nil)); isConditionFailure(err) && leaseItem != nil {
		return nil
	}
	return err
}

// on aims a change at an item, under one more condition.
func (c change) on(k key, condition string, values item) change {
	if c.condition != "" {
		condition += " AND " + c.condition
	}
	c.key, c.condition, c.values = k, condition, c.values.with(values)
	return c
}

// listedLeaseItem is a lease item with its place.
type listedLeaseItem struct {
	item
	lease   metastore.LeaseKey
	topicID string
}

// lease items lists the lease items of one topic or, for "", of all; of one group or, for nil, of all.
func (b *backend) listLeaseItems(ctx context.Context, topic string, group *string) ([]listedLeaseItem, error) {
	topics, err := b.topicsNamed(ctx, topic)
	if err != nil {
		return nil, err
	}
	prefix := ""
	if group != nil {
		prefix = groupPrefix(*group)
	}
	lists := make([][]listedLeaseItem, len(topics))
	err = parallel(len(topics), func(i int) error {
		items, err := b.query(ctx, under(leaseItemsPK(topics[i].ID), prefix), 0)
		for _, it := range items {
			lists[i] = append(lists[i], listedLeaseItem{it, leaseKeyOf(topics[i].Name, it), topics[i].ID})
		}
		return err
	})
	return slices.Concat(lists...), err
}

// topicsNamed returns at least the name and ID of a topic or, for "", of all.
func (b *backend) topicsNamed(ctx context.Context, name string) ([]metastore.Topic, error) {
	if name == "" {
		return b.ListTopics(ctx)
	}
	h, err := b.readHeader(ctx, name)
	if err != nil || h.id == "" {
		return nil, err
	}
	return []metastore.Topic{{Name: name, ID: h.id}}, nil
}
