package dynamodb

import (
	"context"
	"errors"
	"sync"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// head is what most calls need of a topic. Of a deleted topic only the revision is left.
type head struct {
	name, id   string
	partitions int32
	baseEpoch  int64
	revision   int64
}

var errTopicChanged = driver.Again(errors.New("the topic was replaced"))

func (h head) has(partition int32) bool { return partition < h.partitions }

// stands is a transaction's check that the topic has not been deleted.
func (h head) stands() change {
	return change{key: headKey(h.name), condition: "#id = :id", values: item{"id": text(h.id)}}
}

// replace writes the head's next revision, with these attributes.
func (h head) replace(attributes item) change {
	return change{key: headKey(h.name), put: attributes.with(item{"revision": number(h.revision + 1)}),
		condition: unchanged("revision", h.revision), values: item{"revisionWas": number(h.revision)}}
}

// noteHead decodes a head that was just read, and remembers its ID.
func (b *backend) noteHead(name string, it item) head {
	b.ids.set(name, it.text("id"))
	return head{name, it.text("id"), int32(it.number("partitions")), it.number("baseEpoch"), it.number("revision")}
}

func (b *backend) head(ctx context.Context, name string) (head, error) {
	it, err := b.get(ctx, headKey(name))
	if err != nil {
		return head{}, err
	}
	return b.noteHead(name, it), nil
}

// confirm checks that a topic still stands, so that nothing read before was missing by a sweep.
func (b *backend) confirm(ctx context.Context, h head) error {
	now, err := b.head(ctx, h.name)
	if err == nil && now.id != h.id {
		return errTopicChanged
	}
	return err
}

// view runs read on a topic's items, and returns the head of the topic that stood throughout it.
// The head is empty if there is no such topic.
func (b *backend) view(ctx context.Context, name string, read func(topicID string) error) (h head, err error) {
	id := b.ids.get(name)
	err = driver.Retry(ctx, func() (err error) {
		if id != "" {
			if err := read(id); err != nil {
				return err
			}
		}
		if h, err = b.head(ctx, name); err != nil || h.id == id || h.id == "" {
			return err
		}
		id = h.id
		return errTopicChanged
	})
	return h, err
}

// locate reads a partition's head and one of its slots, in one request if the topic's ID is
// known. The slot is nil if it was never written, or has just been swept.
func (b *backend) locate(ctx context.Context, k metastore.LeaseKey) (h head, slot item, err error) {
	id := b.ids.get(k.Topic)
	if id == "" {
		h, err = b.head(ctx, k.Topic)
	} else {
		var found map[key]item
		if found, err = b.getAll(ctx, headKey(k.Topic), slotKey(id, k)); err == nil {
			h, slot = b.noteHead(k.Topic, found[headKey(k.Topic)]), found[slotKey(id, k)]
		}
	}
	switch {
	case err != nil:
	case !h.has(k.Partition):
		err = driver.ErrNoPartition
	case h.id != id:
		slot, err = b.get(ctx, slotKey(h.id, k))
	}
	return h, slot, err
}

// idHints remembers topics' IDs, so that a slot can be read together with its head and not after
// it. A hint is never believed without that head.
type idHints struct {
	mu     sync.Mutex
	byName map[string]string
}

const maxHints = 1 << 16

func (c *idHints) get(name string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byName[name]
}

func (c *idHints) set(name, id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if delete(c.byName, name); id == "" {
		return
	}
	if c.byName == nil || len(c.byName) >= maxHints {
		c.byName = map[string]string{}
	}
	c.byName[name] = id
}
