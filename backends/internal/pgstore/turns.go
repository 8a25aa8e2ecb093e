package pgstore

import (
	"context"
	"sync"
	"time"
)

const (
	// largeAcquire is the number of keys from which an acquire takes a turn.
	largeAcquire = 100
	// maxTurn is the longest that one acquire keeps others waiting, whatever its TTL.
	maxTurn = 2 * time.Second
)

// acquireTurns makes a handle's large acquires run one after another, on a server where writes to the
// same rows restart each other. A coordinator whose renewals are slow sends them again, and side by
// side they would grow slower still. A turn is only advice: nothing is incorrect without it, so nobody
// waits long for one. The nil value never makes anyone wait.
type acquireTurns chan struct{}

// take waits for the turn, but no longer than maxWait, and returns the function that ends it. The turn
// ends by itself after maxHold, since its holder may be stuck on a locked row or a dead connection.
func (turns acquireTurns) take(ctx context.Context, maxWait, maxHold time.Duration) (end func()) {
	if turns == nil {
		return func() {}
	}
	select {
	case turns <- struct{}{}:
		release := sync.OnceFunc(func() { <-turns })
		overdue := time.AfterFunc(maxHold, release)
		return func() {
			overdue.Stop()
			release()
		}
	case <-time.After(maxWait):
	case <-ctx.Done():
	}
	return func() {}
}

// letPass waits for the acquires that are running or waiting already, and holds up no later one.
func (turns acquireTurns) letPass(ctx context.Context) {
	end := turns.take(ctx, maxTurn, maxTurn)
	end()
}
