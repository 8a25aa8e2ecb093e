package coordinator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/metastore/metastore"
)

// Assignment is a member's ownership of one partition, for one term of its lease.
type Assignment struct {
	c     *Coordinator
	fence metastore.Fence

	ctx, held    context.Context // the handler's ends first, or with Held
	stop, unhold context.CancelCauseFunc
	returned     signal // raised once the handler has returned for good
	expiry       *time.Timer
	ended        func(cause error) // tells the observer

	// Guarded by c.mu.
	lease    metastore.PartitionLease
	renewed  time.Time // when the last successful acquire was sent
	renewing int       // calls under way
}

// Lease returns the lease as last renewed.
func (a *Assignment) Lease() metastore.PartitionLease {
	a.c.mu.Lock()
	defer a.c.mu.Unlock()
	return a.lease
}

// Fence returns the token for writes under this assignment.
func (a *Assignment) Fence() metastore.Fence { return a.fence }

// Held returns a context that outlives the handler's: it ends when the lease is lost or given up.
// Use it for last writes after the handler's context has ended.
func (a *Assignment) Held() context.Context { return a.held }

// Commit stores the group's offset on the partition, under the fence and under Held. It needs a
// ConsumerGroup.
func (a *Assignment) Commit(offset int64, metadata string) error {
	err := a.c.store.CommitOffset(a.held, metastore.ConsumerOffset{
		ConsumerGroup: a.fence.ConsumerGroup, Topic: a.fence.Topic, Partition: a.fence.Partition, Offset: offset, Metadata: metadata,
	}, a.fence)
	if errors.Is(err, metastore.ErrFenced) {
		a.unhold(ErrLeaseLost)
	}
	return a.explain(err)
}

// Committed returns the group's offset on the partition, which is the next to read.
func (a *Assignment) Committed() (offset int64, found bool, err error) {
	committed, err := a.c.store.GetCommittedOffset(a.held, a.fence.ConsumerGroup, a.fence.Topic, a.fence.Partition)
	if errors.Is(err, metastore.ErrNotFound) {
		return 0, false, nil
	}
	return committed.Offset, err == nil, a.explain(err)
}

func (a *Assignment) explain(err error) error {
	if cause := context.Cause(a.held); err != nil && cause != nil {
		return fmt.Errorf("%w: %w", cause, err)
	}
	return err
}

// start begins work on a lease whose acquire was sent at the given time. c.mu is held.
func (c *Coordinator) start(lease metastore.PartitionLease, sent time.Time) {
	a := &Assignment{c: c, fence: lease.Fence(), lease: lease, renewed: sent, returned: newSignal(), ended: func(error) {}}
	if observer, ok := c.store.Observer().(Observer); ok {
		a.ended = observer.Assigned(c.life, lease)
	}
	a.held, a.unhold = context.WithCancelCause(c.life)
	a.ctx, a.stop = context.WithCancelCause(a.held)
	a.expiry = time.AfterFunc(time.Until(sent.Add(c.cfg.safeFor())), func() { a.unhold(ErrLeaseLost) })
	c.assigned[lease.LeaseKey] = a
	c.working.Add(1)
	context.AfterFunc(a.ctx, a.drain)
	go a.work(0)
}

const firstRestart, slowestRestart = 100 * time.Millisecond, 30 * time.Second

// work runs the handler after a pause, and arranges its next run. That is deferred because a
// handler can also end by panic or runtime.Goexit.
func (a *Assignment) work(pause time.Duration) {
	if !sleep(a.ctx, pause, nil) {
		a.returned.raise()
		return
	}
	began := time.Now()
	var err error
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("panic: %v\n%s", failure, debug.Stack())
		}
		if time.Since(began) > slowestRestart {
			pause = 0
		}
		pause = min(max(2*pause, firstRestart), slowestRestart)
		if a.ctx.Err() == nil {
			a.log(slog.LevelError, "handler ended early", slog.Any("error", err), slog.Duration("restart_in", pause))
		} else if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, context.Cause(a.ctx)) {
			a.log(slog.LevelError, "handler failed while stopping", slog.Any("error", err))
		}
		go a.work(pause)
	}()
	err = a.c.handle(a.ctx, a)
}

// drain runs once the handler's context has ended. Renewals go on until Held ends too.
func (a *Assignment) drain() {
	c := a.c
	defer c.working.Done()
	select {
	case <-a.returned:
	case <-time.After(c.cfg.DrainTimeout):
		a.log(slog.LevelError, "handler did not return within DrainTimeout; giving the partition up")
	}
	a.unhold(context.Cause(a.ctx))
	a.ended(context.Cause(a.held))
	if errors.Is(context.Cause(a.held), ErrLeaseLost) {
		a.log(slog.LevelWarn, "lease lost")
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	a.expiry.Stop()
	// A renewal that arrived after the release would be a new grant, so let one under way land.
	for waited := time.Duration(0); a.renewing > 0 && waited < c.cfg.hedge(); waited += c.cfg.pause() / 8 {
		c.mu.Unlock()
		time.Sleep(c.cfg.pause() / 8)
		c.mu.Lock()
	}
	delete(c.assigned, a.fence.LeaseKey)
	c.retire(a.lease)
}

func (a *Assignment) log(level slog.Level, message string, attrs ...slog.Attr) {
	a.c.log.LogAttrs(a.held, level, message, append(attrs,
		slog.String("topic", a.fence.Topic), slog.Int("partition", int(a.fence.Partition)), slog.Int64("epoch", a.fence.Epoch))...)
}
