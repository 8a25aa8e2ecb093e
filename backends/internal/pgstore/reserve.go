package pgstore

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// poolHeadStart is how long a pool that is not full gets to provide a connection by itself.
	poolHeadStart = 250 * time.Millisecond
	// reserveRetryDelay is how long the reserve is left closed after the server had no room for it.
	reserveRetryDelay = 5 * time.Second
	// poolRecoveryTime covers the 15 s for which a shared pool keeps the place of a connection that
	// did not answer the pool's own ping.
	poolRecoveryTime = 20 * time.Second
)

var errPoolFailed = errors.New("the pool has no connection that works")

// reserve is the one connection that data requests and the service's own queries cannot fill. It
// is opened when the pool first keeps a coordination call waiting.
type reserve struct {
	pool *pgxpool.Pool
	// listener gives way to the reserve on a server that has no room for both.
	listener *listener
	connects *connects
	// refused is when the server last had no room for another connection.
	refused moment
	// dataSlot lets one data request at a time ask for the reserve, while a shared pool is failing.
	dataSlot chan struct{}

	mu      sync.Mutex
	taken   bool
	waiters list.List // of *waiter, oldest first
	// newestNext alternates. Serving the oldest urgent call starves none of them, and serving the
	// newest gets a heartbeat past any number of calls that will each block on a lock.
	newestNext bool
}

type waiter struct {
	since  time.Time
	urgent bool
	turn   chan struct{}
}

// acquire waits for a turn on the reserve. An urgent call goes before the others, and its long wait
// evicts the holder.
func (r *reserve) acquire(ctx context.Context, urgent bool) (*loan, error) {
	if err := r.awaitTurn(ctx, urgent); err != nil {
		return nil, err
	}
	if r.refused.within(reserveRetryDelay) {
		r.endTurn()
		return nil, errPoolFailed
	}
	conn, err := r.connects.acquire(ctx, r.pool)
	if loginState(err) == tooManyConnections && r.listener.makeRoom(ctx) {
		conn, err = r.connects.acquire(ctx, r.pool)
	}
	if err != nil {
		if loginState(err) == tooManyConnections {
			r.refused.set()
		}
		r.endTurn()
		return nil, err
	}
	return &loan{conn: conn, endTurn: r.endTurn}, nil
}

func (r *reserve) awaitTurn(ctx context.Context, urgent bool) error {
	r.mu.Lock()
	if !r.taken {
		r.taken = true
		r.mu.Unlock()
		return nil
	}
	w := &waiter{since: time.Now(), urgent: urgent, turn: make(chan struct{})}
	place := r.waiters.PushBack(w)
	r.mu.Unlock()
	select {
	case <-w.turn:
		return nil
	case <-ctx.Done():
	}
	r.mu.Lock()
	r.waiters.Remove(place)
	r.mu.Unlock()
	select {
	case <-w.turn: // it came meanwhile
		r.endTurn()
	default:
	}
	return ctx.Err()
}

func (r *reserve) endTurn() {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := r.waiters.Front()
	if next == nil {
		r.taken = false
		return
	}
	place, step := r.waiters.Front(), (*list.Element).Next
	if r.newestNext = !r.newestNext; r.newestNext {
		place, step = r.waiters.Back(), (*list.Element).Prev
	}
	for ; place != nil; place = step(place) {
		if place.Value.(*waiter).urgent {
			next = place
			break
		}
	}
	close(r.waiters.Remove(next).(*waiter).turn)
}

// longestWait returns how long an urgent call has been waiting for the reserve, or 0.
func (r *reserve) longestWait() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	for place := r.waiters.Front(); place != nil; place = place.Next() {
		if w := place.Value.(*waiter); w.urgent {
			return time.Since(w.since)
		}
	}
	return 0
}

// acquire gets a call a connection from wherever it may have one.
func (c *Connections) acquire(ctx context.Context, call *call) (*loan, error) {
	switch {
	case call.evicted, c.ownsPool && !call.coordination:
		return c.fromPool(ctx)
	case call.coordination:
		return c.fromEither(ctx, func(ctx context.Context) (*loan, error) { return c.reserve.acquire(ctx, call.urgent) })
	default:
		return c.fromEither(ctx, c.borrowReserve)
	}
}

func (c *Connections) fromPool(ctx context.Context) (*loan, error) {
	// A shared pool pings an idle connection before it lends it, for as long as the context allows.
	wait := ctx
	if !c.ownsPool && c.pool.Stat().IdleConns() > 0 {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(ctx, c.pingTimeout)
		defer cancel()
	}
	conn, err := c.connects.acquire(wait, c.pool)
	switch {
	case err == nil:
		return &loan{conn: conn}, nil
	case ctx.Err() != nil:
	case wait.Err() != nil:
		c.castDoubt()
		c.poolFailed.set()
		return nil, errPoolFailed
	case loginState(err) == tooManyConnections && c.listener.makeRoom(ctx):
		return nil, errors.Join(errPoolFailed, err)
	case loginState(err) == tooManyConnections && !c.ownsPool && c.reserve.pool.Stat().IdleConns() > 0:
		// The reserve has the place on the server that the service's pool needs.
		c.reserve.refused.set()
		c.reserve.pool.Reset()
		return nil, errors.Join(errPoolFailed, err)
	}
	return nil, err
}

// fromEither takes a connection from the pool or from fromReserve, whichever has one first. Only
// the pool's failure is the call's, so a server that refuses the reserve costs nothing.
func (c *Connections) fromEither(ctx context.Context, fromReserve func(context.Context) (*loan, error)) (*loan, error) {
	headStart := poolHeadStart
	if stat := c.pool.Stat(); stat.AcquiredConns() >= stat.MaxConns() {
		headStart = 0
	} else if c.poolFailed.within(poolRecoveryTime) {
		brief, cancel := context.WithTimeout(ctx, poolHeadStart)
		defer cancel()
		if l, err := fromReserve(brief); err == nil {
			return l, nil
		}
	}
	race, finish := context.WithCancel(ctx)
	defer finish()
	reserved := make(chan *loan, 1)
	timer := time.AfterFunc(headStart, func() {
		l, err := fromReserve(race)
		if err == nil {
			finish()
		}
		reserved <- l
	})
	pooled, err := c.fromPool(race)
	if timer.Stop() {
		return pooled, err
	}
	finish()
	switch l := <-reserved; {
	case l == nil:
	case err != nil:
		return l, nil
	default:
		c.giveBack(l)
	}
	return pooled, err
}

// borrowReserve gives a data request the reserve, but only once a shared pool is failing. We
// cannot repair such a pool, and would otherwise be out until it had repaired itself.
func (c *Connections) borrowReserve(ctx context.Context) (*loan, error) {
	for !c.poolFailed.within(poolRecoveryTime) {
		if !sleep(ctx, poolHeadStart) {
			return nil, ctx.Err()
		}
	}
	select {
	case c.reserve.dataSlot <- struct{}{}:
		defer func() { <-c.reserve.dataSlot }()
		return c.reserve.acquire(ctx, false)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// sleep reports whether the time passed before the context ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
