package dynamodb

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// leaseKeyOf reverses slotKey.
func leaseKeyOf(topic string, slot item) metastore.LeaseKey {
	sk := slot.key().sk
	cut := strings.LastIndexByte(sk, '#')
	partition, _ := strconv.ParseInt(sk[cut+1:], 10, 32) // slotKey wrote it
	return metastore.LeaseKey{Topic: topic, Partition: int32(partition), ConsumerGroup: sk[min(len("000"), max(cut, 0)):max(cut, 0)]}
}

// writeSlot updates a slot under a fence. If the fence is good and c's own condition is false,
// there was nothing to do.
func (b *backend) writeSlot(ctx context.Context, k metastore.LeaseKey, fence metastore.Fence, r repeat, c change) error {
	return driver.Retry(ctx, func() error {
		if fence == metastore.Unfenced {
			return b.writeUnfenced(ctx, k, r, c)
		}
		h, err := b.head(ctx, k.Topic)
		switch {
		case err != nil:
			return err
		case !h.has(k.Partition):
			return driver.ErrNoPartition
		case h.id != fence.TopicID:
			return driver.CheckFence(fence, h.id, 0)
		}
		slot, err := b.update(ctx, r, c.on(slotKey(h.id, k), "#epoch = :fence", item{"fence": number(fence.Epoch)}))
		if !isUnmet(err) {
			return err
		}
		if slot == nil {
			if err := b.confirm(ctx, h); err != nil {
				return err
			}
		}
		return driver.CheckFence(fence, h.id, slot.number("epoch"))
	})
}

func (b *backend) writeUnfenced(ctx context.Context, k metastore.LeaseKey, r repeat, c change) error {
	h, slot, err := b.locate(ctx, k)
	if err != nil {
		return err
	}
	if slot == nil {
		return b.transact(ctx, repeatable, h.stands(), c.on(slotKey(h.id, k), ifAbsent, nil))
	}
	if slot, err = b.update(ctx, r, c.on(slotKey(h.id, k), ifPresent, nil)); isUnmet(err) && slot != nil {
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

// listedSlot is a slot with its place.
type listedSlot struct {
	item
	lease   metastore.LeaseKey
	topicID string
}

// slots lists the slots of one topic or, for "", of all; of one group or, for nil, of all.
func (b *backend) slots(ctx context.Context, topic string, group *string) ([]listedSlot, error) {
	topics, err := b.topicsNamed(ctx, topic)
	if err != nil {
		return nil, err
	}
	prefix := ""
	if group != nil {
		prefix = groupPrefix(*group)
	}
	lists := make([][]listedSlot, len(topics))
	err = parallel(len(topics), func(i int) error {
		items, err := b.query(ctx, under(slotsPK(topics[i].ID), prefix), 0)
		for _, it := range items {
			lists[i] = append(lists[i], listedSlot{it, leaseKeyOf(topics[i].Name, it), topics[i].ID})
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
	h, err := b.head(ctx, name)
	if err != nil || h.id == "" {
		return nil, err
	}
	return []metastore.Topic{{Name: name, ID: h.id}}, nil
}
