package dynamodb

import (
	"context"
	"sync"
	"time"

	"github.com/metastore/metastore"
)

// Notify writes in a transaction, whose token keeps a second copy from undoing a later notification.
func (b *backend) Notify(ctx context.Context, channel, token string) error {
	defer b.waiters.wake(channel) // Even a write that failed may have applied.
	if token == "" {
		return b.transact(ctx, change{key: channelKey(channel), remove: true})
	}
	return b.transact(ctx, change{key: channelKey(channel), put: item{"token": text(token)}})
}

// AwaitNotification polls with an eventually consistent read, which costs half as much. That read can
// show a token older than last, so only a consistent read is believed about a change.
func (b *backend) AwaitNotification(ctx context.Context, channel, last string, wait time.Duration) (string, error) {
	woken, leave := b.waiters.join(channel)
	defer leave()
	waited := time.After(wait)
	record, err := b.getItem(ctx, channelKey(channel), eventual)
	if err == nil && record.text("token") != last {
		record, err = b.get(ctx, channelKey(channel))
	}
	for err == nil && record.text("token") == last {
		select {
		case <-woken:
			record, err = b.get(ctx, channelKey(channel))
		case <-waited:
			return last, nil
		case <-ctx.Done():
			return "", ctx.Err()
		case <-b.closed:
			return "", metastore.ErrClosed
		}
	}
	return record.text("token"), err
}

// waiters are a handle's calls of AwaitNotification, which its own notifications wake.
type waiters struct {
	mu       sync.Mutex
	channels map[chan struct{}]string // what each waiter waits on
}

// join adds a waiter. woken keeps a wake-up that comes while the waiter is busy reading.
func (w *waiters) join(channel string) (_ <-chan struct{}, leave func()) {
	woken := make(chan struct{}, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.channels == nil {
		w.channels = map[chan struct{}]string{}
	}
	w.channels[woken] = channel
	return woken, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.channels, woken)
	}
}

func (w *waiters) wake(channel string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for woken, awaited := range w.channels {
		if awaited != channel {
			continue
		}
		select {
		case woken <- struct{}{}:
		default:
		}
	}
}
