package conformance

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// timeLimits say when work has run out of time.
type timeLimits struct {
	// total bounds all of the work, and idle the time in which none of its calls returns.
	total, idle time.Duration
	// grace is how long work may go on after its context has ended, before it is abandoned.
	grace time.Duration
}

// The default limits count lack of progress, so that a distant store or a loaded machine passes.
var defaultLimits = timeLimits{total: time.Hour, idle: 3 * time.Minute, grace: 10 * time.Second}

var (
	errOutOfTime = errors.New("ran out of time")
	errAbandoned = errors.New("a call went on after its context had ended, or Close hung, and was abandoned")
)

// watchdog ends work that takes too long. As a [metastore.Observer] it takes each call that returns
// for progress.
type watchdog struct {
	limits timeLimits
	began  time.Time
	// progressed is the time of the last progress, since began. allowed is how long the work has
	// chosen to wait, which does not count.
	progressed, allowed atomic.Int64
}

func newWatchdog(limits timeLimits) *watchdog { return &watchdog{limits: limits, began: time.Now()} }

func (w *watchdog) progress() { w.progressed.Store(int64(time.Since(w.began))) }

// allow adds a wait of the suite's own to the total.
func (w *watchdog) allow(d time.Duration) { w.allowed.Add(int64(d)) }

func (w *watchdog) StoreCall(ctx context.Context, _, _ string) (context.Context, func(error)) {
	return ctx, func(error) { w.progress() }
}

// run waits for work, which it runs in a goroutine of its own. The error matches errOutOfTime if a
// limit ended the work's context, and errAbandoned if the work is still running.
func (w *watchdog) run(ctx context.Context, work func(context.Context)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w.progress()
	began, done := time.Since(w.began), make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	for ctx.Err() == nil {
		now := time.Since(w.began)
		total := w.limits.total - (now - began - time.Duration(w.allowed.Load()))
		idle := w.limits.idle - (now - time.Duration(w.progressed.Load()))
		const advice = "WithTimeout, or --case-timeout of the conform command, sets a longer limit"
		switch {
		case total <= 0:
			cancel(fmt.Errorf("%w after %v; %s", errOutOfTime, w.limits.total, advice))
		case idle <= 0:
			cancel(fmt.Errorf("%w: no call returned for %v; %s", errOutOfTime, w.limits.idle, advice))
		}
		select {
		case <-done:
			return outOfTime(ctx)
		case <-ctx.Done():
		case <-time.After(min(total, idle)):
		}
	}
	if !closedWithin(done, w.limits.grace) {
		return errors.Join(outOfTime(ctx), errAbandoned)
	}
	return outOfTime(ctx)
}

func outOfTime(ctx context.Context) error {
	if cause := context.Cause(ctx); errors.Is(cause, errOutOfTime) {
		return cause
	}
	return nil
}

// pollInterval is how often the suite looks at something that it waits for.
const pollInterval = 25 * time.Millisecond

// closedWithin waits for a channel to close. It waits in short steps and counts those, so that time
// in which this process did not get to run is not held against the backend.
func closedWithin(done <-chan struct{}, limit time.Duration) bool {
	for range limit/pollInterval + 1 {
		select {
		case <-done:
			return true
		case <-time.After(pollInterval):
		}
	}
	return false
}

// sleep leaves the store alone for a while, which does not count towards the case's time.
func (h *harness) sleep(d time.Duration) {
	h.watchdog.allow(d)
	select {
	case <-h.ctx.Done():
	case <-time.After(d):
	}
}

// holdsWithin waits for a condition, and counts time as closedWithin does.
func (h *harness) holdsWithin(limit time.Duration, condition func() bool) bool {
	const step = 4 * pollInterval
	for range limit / step {
		if condition() {
			return true
		}
		h.sleep(step)
	}
	return condition()
}
