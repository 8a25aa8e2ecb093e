package dynamodb

import (
	"context"
	"sync"
	"time"

	"github.com/metastore/metastore"
)

// maxQueueing is how long a segment write waits for its turn before it goes ahead anyway.
const maxQueueing = 2 * time.Second

// writeQueues makes a handle's segment writes on one partition take turns. Of several in flight only
// one could succeed, and the others would be paid for all the same. Each fence has its own queue, so
// a new term never waits for an old one.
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
	case <-time.After(maxQueueing): // The queue only saves work, so a stuck request must not hold it up.
		return leave, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}
