package pgstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/multitracer"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// probeTimeout bounds a probe, and so the number of probes under way.
const probeTimeout = 3 * time.Second

// connects follows the attempts of our own pools to connect. One that was made during an outage can
// stay silent after it, and would keep its place in the pool for the whole connect timeout.
type connects struct {
	// abandoned is when an attempt was last given up for a new one.
	abandoned moment

	mu       sync.Mutex
	underWay map[*connect]struct{}
}

type connect struct {
	began  time.Time
	cancel context.CancelFunc
}

type connectKey struct{}

// follow returns a copy of a pool's settings under which its attempts are followed.
func (cs *connects) follow(config *pgxpool.Config) *pgxpool.Config {
	config = config.Copy()
	tracers := multitracer.New()
	if config.ConnConfig.Tracer != nil {
		tracers = multitracer.New(config.ConnConfig.Tracer)
	}
	tracers.ConnectTracers = append(tracers.ConnectTracers, cs)
	config.ConnConfig.Tracer = tracers
	return config
}

// TraceConnectStart implements pgx.ConnectTracer. pgx connects under the context that it returns.
func (cs *connects) TraceConnectStart(ctx context.Context, _ pgx.TraceConnectStartData) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	attempt := &connect{began: time.Now(), cancel: cancel}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.underWay == nil {
		cs.underWay = map[*connect]struct{}{}
	}
	cs.underWay[attempt] = struct{}{}
	return context.WithValue(ctx, connectKey{}, attempt)
}

// TraceConnectEnd implements pgx.ConnectTracer.
func (cs *connects) TraceConnectEnd(ctx context.Context, _ pgx.TraceConnectEndData) {
	attempt := ctx.Value(connectKey{}).(*connect)
	attempt.cancel()
	cs.mu.Lock()
	defer cs.mu.Unlock()
	delete(cs.underWay, attempt)
}

// olderThan returns the attempts that have been under way for so long.
func (cs *connects) olderThan(age time.Duration) (old []*connect) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for attempt := range cs.underWay {
		if time.Since(attempt.began) >= age {
			old = append(old, attempt)
		}
	}
	return old
}

// acquire is pool.Acquire, which starts again if its attempt to connect is abandoned.
func (cs *connects) acquire(ctx context.Context, pool *pgxpool.Pool) (*pgxpool.Conn, error) {
	for {
		began := time.Now()
		conn, err := pool.Acquire(ctx)
		if _, connecting := errors.AsType[*pgconn.ConnectError](err); !connecting || !cs.abandoned.after(began) {
			return conn, err
		}
	}
}

// probeLoop tells a silent attempt to connect from a slow one. While one is overdue, it makes
// another beside it each second. Only a probe that is far quicker ends an attempt, so a server that
// is slow for everyone gets the whole connect timeout.
func (c *Connections) probeLoop(config *pgxpool.Config) {
	var probed time.Time
	poolSettled := time.Now()
	for sleep(c.open, watchInterval) {
		// A service's attempts cannot be ended, so data requests may use the reserve meanwhile.
		if c.ownsPool || c.pool.Stat().ConstructingConns() == 0 {
			poolSettled = time.Now()
		} else if time.Since(poolSettled) > overdueAfter {
			c.poolFailed.set()
		}
		if time.Since(probed) > overdueAfter-watchInterval/2 && len(c.connects.olderThan(overdueAfter)) > 0 {
			probed = time.Now()
			c.work.Go(func() { c.probe(config.Copy()) })
		}
	}
}

func (c *Connections) probe(config *pgxpool.Config) {
	ctx, cancel := context.WithTimeout(c.open, probeTimeout)
	defer cancel()
	pool, err := pgxpool.NewWithConfig(ctx, config) // a pool, for the service's hooks
	if err != nil {
		return
	}
	began := time.Now()
	conn, err := pool.Acquire(ctx)
	took := time.Since(began)
	if err == nil {
		conn.Release()
	}
	pool.Close() // first, since the server may have room for only one more
	if err != nil {
		return
	}
	for _, attempt := range c.connects.olderThan(max(overdueAfter, 3*took)) {
		c.connects.abandoned.set()
		attempt.cancel()
	}
}
