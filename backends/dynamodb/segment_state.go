package dynamodb

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

const (
	// sealed is the version of a segment state whose topic is being swept.
	sealed = -1
	// maxRecent keeps a lease item within one write unit.
	maxRecent = 12
	// maxQueueing is how long a segment write waits for its turn before it goes ahead anyway.
	maxQueueing = 2 * time.Second
)

// segment state is what a leadership lease item knows of its partition's segments. Every change of the segments
// is a transaction that raises its version.
//
// Reads can see one item of a transaction before another, so a query alone could miss a segment
// that the version already counts. A segment therefore stays in recent until it has been seen
// stored, and then raises confirmedEnd. It follows that a new one above confirmedEnd needs no query.
type segmentState struct {
	header       topicHeader
	key          metastore.LeaseKey
	fence        metastore.Fence
	version      int64
	confirmedEnd int64
	recent       []offsetRange
}

// offsetRange is a segment's offsets.
type offsetRange struct{ base, end int64 }

func (e offsetRange) overlaps(other offsetRange) bool {
	return e.base <= other.end && other.base <= e.end
}

func (l segmentState) segmentKey(end int64) key { return segmentKey(l.header.id, l.key.Partition, end) }

// withSegmentState runs step on a segment state that the fence may write, until it has not lost a race.
func (b *backend) withSegmentState(ctx context.Context, k metastore.LeaseKey, fence metastore.Fence, step func(segmentState) error) error {
	done, err := b.segmentQueues.take(ctx, writer{k, fence})
	if err != nil {
		return err
	}
	defer done()
	return driver.Retry(ctx, func() error {
		l, err := b.readSegmentState(ctx, k, fence)
		if err != nil {
			return err
		}
		return step(l)
	})
}

func (b *backend) readSegmentState(ctx context.Context, k metastore.LeaseKey, fence metastore.Fence) (segmentState, error) {
	h, leaseItem, err := b.readLeaseItem(ctx, k)
	if err == nil && leaseItem == nil {
		err = b.checkSameTopic(ctx, h)
	}
	if err != nil {
		return segmentState{}, err
	}
	l := segmentState{header: h, key: k, fence: fence, version: leaseItem.number("version"), confirmedEnd: -1}
	if l.version == sealed {
		return segmentState{}, driver.ErrNoPartition
	}
	if leaseItem.has("floor") {
		l.confirmedEnd = leaseItem.number("floor")
	}
	for pair := range strings.FieldsSeq(leaseItem.text("recent")) {
		base, end, _ := strings.Cut(pair, "-")
		var e offsetRange
		e.base, _ = strconv.ParseInt(base, 10, 64) // save wrote both
		e.end, _ = strconv.ParseInt(end, 10, 64)
		l.recent = append(l.recent, e)
	}
	return l, driver.CheckFence(fence, h.id, leaseItem.number("epoch"))
}

// stillValid is for a verdict that writes nothing. It checks that the topic and the fence outlived
// the query that the verdict rests on.
func (b *backend) stillValid(ctx context.Context, l segmentState) error {
	now, err := b.readSegmentState(ctx, l.key, l.fence)
	if err == nil && now.header.id != l.header.id {
		return errTopicChanged
	}
	return err
}

// pruneRecent moves the older half of a full recent list under confirmedEnd, as far as it is seen stored.
func (b *backend) pruneRecent(ctx context.Context, l *segmentState) error {
	if len(l.recent) < maxRecent {
		return nil
	}
	var keys []key
	for _, e := range l.recent[:len(l.recent)/2] {
		keys = append(keys, l.segmentKey(e.end))
	}
	found, err := b.getAll(ctx, keys...)
	l.recent = slices.DeleteFunc(l.recent, func(e offsetRange) bool {
		stored := found[l.segmentKey(e.end)]
		if stored == nil || stored.number("base") != e.base {
			return false
		}
		l.confirmedEnd = max(l.confirmedEnd, e.end)
		return true
	})
	return err
}

// save returns the changes that store the segment state, if it and the fence are as they were read.
func (l segmentState) save() []change {
	var recent []string
	for _, e := range l.recent {
		recent = append(recent, strconv.FormatInt(e.base, 10)+"-"+strconv.FormatInt(e.end, 10))
	}
	c := change{
		key: leaseItemKey(l.header.id, l.key), update: "SET #version = :version, #floor = :floor, #recent = :recent", condition: unchanged("version", l.version),
		values: item{
			"versionWas": number(l.version), "version": number(l.version + 1), "floor": number(l.confirmedEnd),
			"recent": text(strings.Join(recent, " ")), "fence": number(l.fence.Epoch),
		},
	}
	if l.fence != metastore.Unfenced {
		c.condition += " AND #epoch = :fence"
	}
	// A sweep seals the segment states that it finds, so none may begin behind it.
	if l.version == 0 {
		return []change{c, l.header.existsCheck()}
	}
	return []change{c}
}

// turns queues a handle's segment writes on one partition. Only one of those in flight could
// succeed, and the others would be paid for all the same. A new term never waits for an old one.
type writeQueues struct {
	mu     sync.Mutex
	queues map[writer]*queue
}

type writer struct {
	key   metastore.LeaseKey
	fence metastore.Fence
}

type queue struct {
	turn    chan struct{}
	members int
}

func (t *writeQueues) take(ctx context.Context, w writer) (done func(), err error) {
	t.mu.Lock()
	q := t.queues[w]
	if q == nil {
		if t.queues == nil {
			t.queues = map[writer]*queue{}
		}
		q = &queue{turn: make(chan struct{}, 1)}
		t.queues[w] = q
	}
	q.members++
	t.mu.Unlock()
	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if q.members--; q.members == 0 {
			delete(t.queues, w)
		}
	}
	select {
	case q.turn <- struct{}{}:
		return func() { <-q.turn; leave() }, nil
	case <-time.After(maxQueueing): // the queue only saves work, so a stuck request must not hold it up
		return leave, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}
