package httpconn

import (
	"context"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const dialTimeout = 5 * time.Second

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// pool is a clone of the template that knows its connections, so that it can close the busy ones too.
type pool struct {
	owner     *Transport
	transport *http.Transport

	mu    sync.Mutex
	conns map[*conn]struct{} // nil once the pool is closed
}

func (t *Transport) newPool(idleLimit int, idleTimeout time.Duration) *pool {
	clone := t.opts.Template.Clone()
	p := &pool{owner: t, transport: clone, conns: map[*conn]struct{}{}}
	clone.MaxConnsPerHost, clone.MaxIdleConns, clone.MaxIdleConnsPerHost = 0, 0, idleLimit
	clone.IdleConnTimeout, clone.DisableKeepAlives = idleTimeout, false
	// A copied hook for HTTP/2 could put the clone's connections in the template's pool.
	if len(clone.TLSNextProto) > 0 {
		clone.TLSNextProto, clone.ForceAttemptHTTP2 = nil, true
	}
	dial := clone.DialContext
	if legacy := clone.Dial; dial == nil && legacy != nil { //nolint:staticcheck // A service may still set it.
		dial = func(_ context.Context, network, address string) (net.Conn, error) { return legacy(network, address) }
	} else if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	clone.DialContext = p.tracking(dial)
	return p
}

// tracking returns a dial function that ends with the Transport, and records its connections.
func (p *pool) tracking(dial dialFunc) dialFunc {
	t := p.owner
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if !t.begin() {
			return nil, ErrClosed
		}
		defer t.running.Done()
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		defer context.AfterFunc(t.life, cancel)()
		t.makeRoom()
		raw, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.conns == nil {
			_ = raw.Close() // it was never used
			return nil, ErrClosed
		}
		c := &conn{raw, p}
		p.conns[c] = struct{}{}
		t.server.connections.Add(1)
		return c, nil
	}
}

// makeRoom closes the idle connections of the server's other Transports, if the process has as
// many connections as it may have requests of data and coordination.
func (t *Transport) makeRoom() {
	if t.server.connections.Load() < int64(t.opts.DataLimit+t.opts.CoordinationLimit) {
		return
	}
	t.server.mu.Lock()
	all := slices.Collect(maps.Keys(t.server.transports))
	t.server.mu.Unlock()
	for _, other := range all {
		if other != t {
			other.closeIdle()
		}
	}
}

func (t *Transport) closeIdle() {
	t.data.pool.transport.CloseIdleConnections()
	t.coordination.pool.transport.CloseIdleConnections()
	t.longPolls.pool.transport.CloseIdleConnections()
}

func (p *pool) empty() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.conns) == 0
}

func (p *pool) close() {
	p.transport.CloseIdleConnections()
	p.mu.Lock()
	conns := p.conns
	p.conns = nil
	p.mu.Unlock()
	for c := range conns {
		p.owner.server.connections.Add(-1)
		_ = c.Conn.Close() // nobody is left to tell
	}
}

// conn is a connection that leaves its pool's records when it is closed.
type conn struct {
	net.Conn
	pool *pool
}

func (c *conn) Close() error {
	c.pool.mu.Lock()
	if _, open := c.pool.conns[c]; open {
		delete(c.pool.conns, c)
		c.pool.owner.server.connections.Add(-1)
	}
	c.pool.mu.Unlock()
	return c.Conn.Close()
}
