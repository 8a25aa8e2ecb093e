package coordinator

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/metastore/metastore"
)

const (
	// batchSize bounds one acquire, whose leases are all timed from when it was sent.
	batchSize        = 1000
	parallelReleases = 32
)

// renewLoop renews when the oldest lease is half spent, and takes along those that are nearly so.
func (c *Coordinator) renewLoop(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	for ctx.Err() == nil {
		batch, wait := c.dueForRenewal()
		if wait > 0 {
			sleep(ctx, wait, c.wakeRenew)
			continue
		}
		c.hedged(ctx, &calls, func(ctx context.Context) bool {
			for part := range slices.Chunk(batch, batchSize) {
				if !c.renew(ctx, part) {
					return false
				}
			}
			c.wakeBeat.raise() // so that after a crash the leases are free by the time the member counts as silent
			return true
		})
	}
}

func (c *Coordinator) dueForRenewal() (batch []*Assignment, wait time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, half := time.Now(), c.cfg.LeaseTTL/2
	wait = half
	for _, a := range c.assigned {
		if age := now.Sub(a.renewed); a.held.Err() == nil {
			if wait = min(wait, half-age); age >= half/2 {
				batch = append(batch, a)
			}
		}
	}
	return batch, wait
}

func (c *Coordinator) renew(ctx context.Context, batch []*Assignment) bool {
	var keys []metastore.LeaseKey
	asked := map[metastore.LeaseKey]*Assignment{}
	c.mu.Lock()
	for _, a := range batch {
		if a.held.Err() == nil {
			keys, asked[a.fence.LeaseKey] = append(keys, a.fence.LeaseKey), a
			a.renewing++
		}
	}
	c.mu.Unlock()

	sent := time.Now()
	leases, err := c.acquire(ctx, keys)

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range asked {
		a.renewing--
	}
	for _, lease := range leases {
		if a := asked[lease.LeaseKey]; lease.Fence() == a.fence {
			delete(asked, lease.LeaseKey)
			a.extend(lease, sent)
		} else {
			a.unhold(ErrLeaseLost)
			c.retireIfStray(lease)
		}
	}
	if err == nil || errors.Is(err, metastore.ErrNotFound) { // the rest are another's, or gone
		for _, a := range asked {
			a.unhold(ErrLeaseLost)
		}
	}
	return err == nil
}

// extend notes a renewal, unless it was overtaken or came too late. c.mu is held.
func (a *Assignment) extend(lease metastore.PartitionLease, sent time.Time) {
	safeFor := a.c.cfg.safeFor()
	if time.Since(a.renewed) >= safeFor {
		a.unhold(ErrLeaseLost)
	} else if sent.After(a.renewed) && a.held.Err() == nil {
		a.lease, a.renewed = lease, sent
		a.expiry.Reset(time.Until(sent.Add(safeFor)))
	}
}

// claim acquires free keys, starts their handlers, and counts those.
func (c *Coordinator) claim(ctx context.Context, keys []metastore.LeaseKey) (started int, err error) {
	for part := range slices.Chunk(keys, batchSize) {
		sent := time.Now()
		leases, err := c.acquire(ctx, part)
		c.mu.Lock()
		for _, lease := range leases {
			if c.leaving || c.busy(lease.LeaseKey) || time.Since(sent) >= c.cfg.safeFor() {
				c.retireIfStray(lease)
				continue
			}
			c.start(lease, sent)
			started++
		}
		c.mu.Unlock()
		c.wakeRenew.raise()
		c.wakeBeat.raise()
		if err != nil {
			return started, err
		}
	}
	return started, nil
}

func (c *Coordinator) acquire(ctx context.Context, keys []metastore.LeaseKey) ([]metastore.PartitionLease, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	leases, err := c.store.AcquirePartitionLeases(ctx, keys, c.id, c.cfg.LeaseTTL)
	if err != nil {
		c.report("acquiring leases", err)
		c.mu.Lock()
		c.doubted = time.Now()
		c.mu.Unlock()
	}
	return leases, err
}

// busy reports whether a key must not be started. That includes one whose release is unconfirmed:
// acquiring it could renew the very term that the release then ends. c.mu is held.
func (c *Coordinator) busy(key metastore.LeaseKey) bool {
	return c.assigned[key] != nil || len(c.retiring[key]) > 0
}

// retireIfStray releases a term in the member's name that no assignment has. c.mu is held.
func (c *Coordinator) retireIfStray(lease metastore.PartitionLease) {
	if a := c.assigned[lease.LeaseKey]; a == nil || a.fence != lease.Fence() {
		c.retire(lease)
	}
}

// retire releases a term in the background. c.mu is held.
func (c *Coordinator) retire(lease metastore.PartitionLease) {
	key, fence := lease.LeaseKey, lease.Fence()
	if slices.Contains(c.retiring[key], fence) {
		return
	}
	c.retiring[key] = append(c.retiring[key], fence)
	go func() {
		for over := false; !over && c.life.Err() == nil; {
			over = c.release(lease)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.retiring[key] = slices.DeleteFunc(c.retiring[key], func(f metastore.Fence) bool { return f == fence }); len(c.retiring[key]) == 0 {
			delete(c.retiring, key)
		}
		c.wakeBeat.raise()
	}()
}

// release reports whether the term is known to be over. After a failure it pauses in its slot, which
// bounds the rate of retries however many terms are waiting.
func (c *Coordinator) release(lease metastore.PartitionLease) bool {
	select {
	case c.releaseSlots <- struct{}{}:
		defer func() { <-c.releaseSlots }()
	case <-c.life.Done():
		return false
	}
	ctx, cancel := context.WithTimeout(c.life, c.cfg.silence()/2)
	defer cancel()
	err := c.store.ReleasePartitionLease(ctx, lease)
	if err == nil || errors.Is(err, metastore.ErrFenced) || errors.Is(err, metastore.ErrNotFound) {
		return true
	}
	c.log.Debug("releasing a lease failed", "error", err) // heartbeats report an outage once, not per lease
	sleep(c.life, c.cfg.pause(), nil)
	return false
}
