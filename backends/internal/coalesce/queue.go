// Package coalesce lets concurrent writes share a commit. There is no timer: a lone caller runs at
// once, in its own goroutine, and those who arrive meanwhile go together as the next batch.
package coalesce

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"
)

// capacity bounds a queue. Further callers wait for room, or for their context.
const capacity = 4096

// Write is one caller's part of a batch.
type Write[T any] struct {
	Item T
	// Err is the caller's result, which the batch's run sets.
	Err  error
	ctx  context.Context
	done chan struct{}
}

// Abandoned returns the reason if the caller has stopped waiting.
func (w *Write[T]) Abandoned() error { return w.ctx.Err() }

// Queue runs one batch at a time.
type Queue[T any] struct {
	run      func(context.Context, []*Write[T])
	size     int
	patience time.Duration
	waiting  chan *Write[T]
	busy     atomic.Bool // someone is running a batch, and will look at waiting afterwards
}

// New returns a queue of batches of up to size writes. run gets a lone caller's context, and for a
// shared batch one that no caller can end. If patience is not 0, a batch that takes longer stops
// holding up the next.
func New[T any](size int, patience time.Duration, run func(context.Context, []*Write[T])) *Queue[T] {
	return &Queue[T]{run: run, size: size, patience: patience, waiting: make(chan *Write[T], capacity)}
}

// Do returns the item's own result once its batch has run. If ctx ends first, the item may still run.
func (q *Queue[T]) Do(ctx context.Context, item T) error {
	w := &Write[T]{Item: item, ctx: ctx}
	if q.busy.CompareAndSwap(false, true) {
		if q.runBatch(ctx, []*Write[T]{w}) {
			q.passOn()
		}
		return w.Err
	}
	w.done = make(chan struct{})
	select {
	case q.waiting <- w:
	case <-ctx.Done():
		return ctx.Err()
	}
	q.wake()
	select {
	case <-w.done:
		return w.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// passOn gives up the turn. It looks at waiting after clearing busy, and Do looks at busy after
// adding to waiting, so one of them sees the other.
func (q *Queue[T]) passOn() {
	if len(q.waiting) > 0 {
		go q.drain()
		return
	}
	q.busy.Store(false)
	q.wake()
}

func (q *Queue[T]) wake() {
	if len(q.waiting) > 0 && q.busy.CompareAndSwap(false, true) {
		go q.drain()
	}
}

// drain runs batches until none is waiting. Only the holder of the turn receives from waiting.
func (q *Queue[T]) drain() {
	for {
		// Callers that were just answered are often about to write again. Letting them in first
		// makes one full batch out of two half ones.
		runtime.Gosched()
		var batch []*Write[T]
		for len(batch) < q.size && len(q.waiting) > 0 {
			if w := <-q.waiting; w.Abandoned() == nil {
				batch = append(batch, w)
			}
		}
		if len(batch) == 0 {
			q.passOn()
			return
		}
		keptTurn := q.runBatch(context.Background(), batch)
		for _, w := range batch {
			close(w.done)
		}
		if !keptTurn {
			return
		}
	}
}

func (q *Queue[T]) runBatch(ctx context.Context, batch []*Write[T]) (keptTurn bool) {
	if q.patience == 0 {
		q.run(ctx, batch)
		return true
	}
	overdue := time.AfterFunc(q.patience, q.passOn)
	q.run(ctx, batch)
	return overdue.Stop()
}
