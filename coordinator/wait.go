package coordinator

import (
	"context"
	"sync"
	"time"
)

// signal wakes a loop. Several raised while it is busy count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// sleep waits for d or the signal, which may be nil, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration, wake signal) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

func waitAtMost(group *sync.WaitGroup, d time.Duration) {
	done := newSignal()
	go func() {
		group.Wait()
		done.raise()
	}()
	sleep(context.Background(), d, done)
}

// hedged runs call, and returns once it has succeeded, has failed and a pause has passed, or has
// gone unanswered for too long. A slow call is not cancelled: it may yet be the first to succeed.
// It reports whether the call succeeded.
func (c *Coordinator) hedged(ctx context.Context, calls *sync.WaitGroup, call func(context.Context) bool) bool {
	result := make(chan bool, 1)
	calls.Go(func() {
		ctx, cancel := context.WithTimeout(c.life, c.cfg.LeaseTTL)
		defer cancel()
		succeeded := call(ctx)
		if !succeeded {
			sleep(ctx, c.cfg.pause(), nil)
		}
		result <- succeeded
	})
	select {
	case succeeded := <-result:
		return succeeded
	case <-time.After(c.cfg.hedge()):
	case <-ctx.Done():
	}
	return false
}
