package history

import (
	"context"
	"math/rand/v2"
)

// client is one agent, making one random call after another.
type client struct {
	*Workload
	agent  int
	handle Handle
	dice   *rand.Rand
	// epochs are those of the terms it last won.
	epochs [keyCount]int64
	// absent is whether it has learnt that it is not registered.
	absent bool
	// outdated is whether its last call showed that the view of the log is out of date.
	outdated bool
}

func (w *Workload) writesOn(key int) []Method {
	if key == logKey && w.log != nil {
		return []Method{appendSegment, replaceSegments, trimLog, appendSegment, replaceSegments}
	}
	if key == groupKey {
		return []Method{commitOffset}
	}
	return []Method{setWatermark, addSegment, deleteSegments}
}

func (w *Workload) readsOn(key int) []Method {
	if key == logKey && w.log != nil {
		return []Method{getWatermark, listLog, findSegment, getStart}
	}
	if key == groupKey {
		return []Method{getOffset}
	}
	return []Method{getWatermark, listSegments}
}

func (c *client) run(ctx context.Context, calls int) error {
	for range calls {
		if c.dice.IntN(8) == 0 {
			c.Clock.advance(1)
		}
		// Waiting out an outage keeps unknown outcomes, each of which widens the search, few.
		if call := c.choose(); c.perform(ctx, call).Outcome == Unknown {
			if _, err := c.insist(ctx, c.agent, c.handle, Call{Method: getLease, Key: call.Key}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *client) perform(ctx context.Context, call Call) Result {
	if call.Method == register || call.Method == deregister {
		if c.registering[call.Agent].TryLock() {
			defer c.registering[call.Agent].Unlock()
		} else {
			call.Method = getLease
		}
	}
	r := c.do(ctx, c.agent, c.handle, call)
	c.outdated = call.Method.writesLog() && r.Outcome == conflict
	switch call.Method {
	case register:
		c.absent = r.Outcome != succeeded
	case acquire, acquireBatch:
		c.absent = r.Outcome == notFound
		for key, term := range r.Terms {
			if term.Live && term.Agent == c.agent {
				c.epochs[key] = term.Epoch
			}
		}
	}
	return r
}

func (c *client) choose() Call {
	key := c.dice.IntN(keyCount)
	call := Call{Key: key, Agent: c.agent, TTL: Tick(1 + c.dice.IntN(longestTTL)), Epoch: c.chooseEpoch(key), Value: c.values.Add(1), Slot: c.dice.IntN(slotCount)}
	oneOf := func(methods ...Method) Method { return methods[c.dice.IntN(len(methods))] }
	switch roll := c.dice.IntN(100); {
	case c.outdated:
		call.Method, call.Key = listLog, logKey
	case c.absent || roll < 2:
		call.Method = register
	case roll < 5: // often another's, so that it races with that agent's acquires
		call.Method, call.Agent = deregister, c.dice.IntN(len(c.Clients))
	case roll < 32:
		call.Method = oneOf(acquire, acquire, acquire, acquire, acquireBatch)
	case roll < 39:
		call.Method = release
	case roll < 76:
		call.Method = oneOf(c.writesOn(key)...)
	case roll < 83:
		call.Method = oneOf(getLease, getLease, listLeases)
	default:
		call.Method = oneOf(c.readsOn(key)...)
	}
	switch {
	case call.Method == deleteSegments:
		call.Slot++
	case c.dice.IntN(6) == 0: // a lower watermark or offset, or the same segment again
		call.Value = 1
	}
	return c.log.aim(call, c.dice)
}

// chooseEpoch mostly borrows the newest fence, which goes stale as the write is under way.
func (c *client) chooseEpoch(key int) int64 {
	newest := c.newest[key].Load()
	choices := [...]int64{newest, newest, newest, newest, newest, c.epochs[key], c.epochs[key], newest - 1, newest + 1}
	return max(1, choices[c.dice.IntN(len(choices))])
}
