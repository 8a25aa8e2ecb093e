package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metastore/metastore"
)

// beat is a heartbeat that succeeded.
type beat struct {
	number int64
	acked  time.Time
}

// beatLoop sends a heartbeat four times in the span of silence, and soon after holdings change.
func (c *Coordinator) beatLoop(ctx context.Context) {
	var (
		calls sync.WaitGroup
		taken atomic.Pointer[time.Time] // since when the address has been another's
	)
	defer calls.Wait()
	interval := c.cfg.silence() / 4
	spacing := min(c.cfg.PollInterval, interval) / 8
	for number := int64(1); ctx.Err() == nil; number++ {
		succeeded := c.hedged(ctx, &calls, func(call context.Context) bool {
			sent := time.Now()
			err := c.heartbeat(call, ctx, number)
			if err == nil {
				taken.Store(nil)
				return true
			}
			c.report("heartbeat", err)
			if errors.Is(err, metastore.ErrConflict) {
				// A holder that had crashed when it was first met is stale by now.
				if taken.CompareAndSwap(nil, new(time.Now())); sent.Sub(*cmp.Or(taken.Load(), &sent)) > metastore.HeartbeatTimeout {
					c.fail(err)
				}
			}
			return false
		})
		if succeeded && sleep(ctx, spacing, nil) {
			sleep(ctx, interval-spacing, c.wakeBeat)
		}
	}
}

// heartbeat registers the member, unless loop has ended by then.
func (c *Coordinator) heartbeat(ctx, loop context.Context, number int64) error {
	c.mu.Lock()
	starting := c.lastBeat.number == 0
	agent := c.announce(c.holdings(), number, c.leaving)
	c.mu.Unlock()
	if starting && agent.Address != "" {
		if err := c.evictEarlierRun(ctx); err != nil {
			return err
		}
	}
	if err := loop.Err(); err != nil {
		return err
	}
	if err := c.store.RegisterAgent(ctx, agent); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastBeat = beat{number, time.Now()}
	if !c.joined {
		c.joined = true
		c.wakePoll.raise()
	}
	return nil
}

// evictEarlierRun frees the partitions of a run that crashed, without waiting for their leases.
func (c *Coordinator) evictEarlierRun(ctx context.Context) error {
	agents, err := c.store.ListAgents(ctx, metastore.AgentFilter{AgentGroup: c.cfg.Agent.AgentGroup, IncludeStale: true})
	for _, agent := range agents {
		if c.inGroup(agent) && agent.ID != c.id && agent.Metadata[keyName] == c.cfg.Agent.ID && agent.Address == c.cfg.Agent.Address {
			c.log.Info("deregistering an earlier run", "earlier", agent.ID)
			return c.store.DeregisterAgent(ctx, agent.ID)
		}
	}
	return err
}

// leave deregisters, which also ends any lease not yet released. It tries for a few seconds.
func (c *Coordinator) leave() error {
	ctx, cancel := context.WithTimeout(c.life, 5*time.Second)
	defer cancel()
	for {
		err := c.store.DeregisterAgent(ctx, c.id)
		if err == nil {
			return nil
		}
		if errors.Is(err, metastore.ErrClosed) || !sleep(ctx, c.cfg.pause(), nil) {
			return fmt.Errorf("coordinator: stopped, but the leases are left to expire: %w", err)
		}
	}
}
