package dynamodb

import (
	"context"
	"errors"
	"sync"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// header is what most calls need of a topic. Of a deleted topic only the revision is left.
type topicHeader struct {
	name, id   string
	partitions int32
	baseEpoch  int64
	revision   int64
}

var errTopicChanged = driver.Again(errors.New("the topic was replaced"))

func (h topicHeader) has(partition int32) bool { return partition < h.partitions }

// stands is a transaction's check that the topic has not been deleted.
func (h topicHeader) existsCheck() change {
	return change{key: headerKey(h.name), condition: "#id = :id", values: item{"id": text(h.id)}}
}

// replace writes the header's next revision, with these attributes.
func (h topicHeader) replace(attributes item) change {
	return change{key: headerKey(h.name), put: attributes.with(item{"revision": number(h.revision + 1)}),
		condition: unchanged("revision", h.revision), values: item{"revisionWas": number(h.revision)}}
}

// noteHeader decodes a header that was just read, and remembers its ID.
func (b *backend) noteHeader(name string, it item) topicHeader {
	b.ids.set(name, it.text("id"))
	return topicHeader{name, it.text("id"), int32(it.number("partitions")), it.number("baseEpoch"), it.number("revision")}
}

func (b *backend) readHeader(ctx context.Context, name string) (topicHeader, error) {
	it, err := b.get(ctx, headerKey(name))
	if err != nil {
		return topicHeader{}, err
	}
	return b.noteHeader(name, it), nil
}

// confirm checks that a topic still stands, so that nothing read before was missing by a sweep.
func (b *backend) checkSameTopic(ctx context.Context, h topicHeader) error {
	now, err := b.readHeader(ctx, h.name)
	if err == nil && now.id != h.id {
		return errTopicChanged
	}
	return err
}

// view runs read on a topic's items, and returns the header of the topic that stood throughout it.
// The header is empty if there is no such topic.
func (b *backend) readInTopic(ctx context.Context, name string, read func(topicID string) error) (h topicHeader, err error) {
	id := b.ids.get(name)
	err = driver.Retry(ctx, func() (err error) {
		if id != "" {
			if err := read(id); err != nil {
				return err
			}
		}
		if h, err = b.readHeader(ctx, name); err != nil || h.id == id || h.id == "" {
			return err
		}
		id = h.id
		return errTopicChanged
	})
	return h, err
}

// locate reads a partition's header and one of its lease items, in one request if the topic's ID is
// known. The lease item is nil if it was never written, or has just been swept.
func (b *backend) readLeaseItem(ctx context.Context, k metastore.LeaseKey) (h topicHeader, leaseItem item, err error) {
	id := b.ids.get(k.Topic)
	if id == "" {
		h, err = b.readHeader(ctx, k.Topic)
	} else {
		var found map[key]item
		if found, err = b.getAll(ctx, headerKey(k.Topic), leaseItemKey(id, k)); err == nil {
			h, leaseItem = b.noteHeader(k.Topic, found[headerKey(k.Topic)]), found[leaseItemKey(id, k)]
		}
	}
	switch {
	case err != nil:
	case !h.has(k.Partition):
		err = driver.ErrNoPartition
	case h.id != id:
		leaseItem, err = b.get(ctx, leaseItemKey(h.id, k))
	}
	return h, leaseItem, err
}

// idHints remembers topics' IDs, so that a lease item can be read together with its header and not after
// it. A hint is never believed without that header.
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
