package httpconn

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"time"
)

const (
	// stallAfter is how long a request may go unanswered before the connections are examined.
	stallAfter = time.Second
	// pingGrace is how long the witness has to answer, both before and after a new connection does.
	pingGrace   = 500 * time.Millisecond
	pingTimeout = 5 * time.Second
)

// witness is a connection that is kept open and carries only pings.
//
// A request that gets no reply may be slow or on a dead connection, and HTTP/1 cannot ask on that
// connection which it is. So the question goes to the witness. If it answers, the request is left
// alone. If neither it nor a new connection answers, the server is in trouble, and cutting would
// gain nothing. If only the new one answers, the network has forgotten the open connections.
//
// Transport.mu guards the fields.
type witness struct {
	pool *pool
	// inUse is set while a goroutine pings.
	inUse                bool
	openedAt, examinedAt time.Time
}

// watch casts suspicion for as long as a request stays unanswered, until stop is called.
func (t *Transport) watch(target *url.URL) (stop func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var timer *time.Timer
	timer = time.AfterFunc(stallAfter, func() {
		t.suspect(target)
		t.mu.Lock()
		defer t.mu.Unlock()
		if timer != nil {
			timer.Reset(stallAfter)
		}
	})
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

// useWitness runs work in the background, unless the witness is in use or *last is recent. It
// returns a channel that is closed afterwards, or nil. Transport.mu is held.
func (t *Transport) useWitness(last *time.Time, work func(*pool)) <-chan struct{} {
	if t.witness.inUse || t.life.Err() != nil || time.Since(*last) < stallAfter/2 {
		return nil
	}
	t.witness.inUse, *last = true, time.Now()
	p, done := t.witness.pool, make(chan struct{})
	t.running.Go(func() {
		defer close(done)
		work(p)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.witness.inUse = false
	})
	return done
}

// keepWitness connects the witness if it is not connected. The Transport's first request waits for
// that, since a witness can speak only of what happens after it was opened.
func (t *Transport) keepWitness(ctx context.Context, answered *request, target *url.URL) {
	var done <-chan struct{}
	t.mu.Lock()
	first := t.witness.openedAt.IsZero()
	// A borrowed transport that answers without a connection has none to watch.
	if answered.conn != nil && t.witness.pool.empty() {
		done = t.useWitness(&t.witness.openedAt, func(p *pool) {
			if !t.pingWithin(t.life, p, target) {
				t.mu.Lock()
				defer t.mu.Unlock()
				t.witness.openedAt = time.Now().Add(pingTimeout) // Template may be unable to reach the server
			}
		})
	}
	t.mu.Unlock()
	if first && done != nil {
		select {
		case <-done:
		case <-ctx.Done():
		case <-time.After(stallAfter):
		}
	}
}

func (t *Transport) suspect(target *url.URL) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.witness.openedAt.IsZero() {
		t.useWitness(&t.witness.examinedAt, func(p *pool) { t.examine(p, target) })
	}
}

// examine finds out whether the open connections are dead, and if so ends them.
func (t *Transport) examine(old *pool, target *url.URL) {
	t.closeIdle() // this costs little, so it needs no proof
	ctx, cancel := context.WithCancel(t.life)
	defer cancel()
	ended := make(chan struct{})
	t.running.Go(func() {
		defer close(ended)
		t.ping(ctx, old, target)
	})
	staysSilent := func(d time.Duration) bool {
		select {
		case <-ended:
			return false
		case <-time.After(d):
			return true
		}
	}
	if !staysSilent(pingGrace) {
		return
	}
	fresh := t.newPool(1, 0)
	for {
		// The pings go on for as long as the witness is silent: an outage may end with new
		// connections working and the old ones dead.
		sent := time.Now()
		answered := t.pingWithin(ctx, fresh, target)
		wait := pingGrace
		if answered {
			wait += 2 * time.Since(sent)
		}
		if !staysSilent(wait) {
			fresh.close()
			return
		}
		if answered {
			t.cut(sent, fresh)
			old.close()
			return
		}
	}
}

func (t *Transport) pingWithin(ctx context.Context, p *pool, target *url.URL) bool {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	return t.ping(ctx, p, target)
}

// ping reports whether the server answers on a pool's connection.
func (t *Transport) ping(ctx context.Context, p *pool, target *url.URL) bool {
	req := &http.Request{Method: http.MethodGet, Header: http.Header{}, URL: &url.URL{Scheme: target.Scheme, Host: target.Host, Path: t.opts.PingPath}}
	reply, err := exchange(p.transport, req.WithContext(ctx))
	return err == nil && reply.Body.Close() == nil
}

// cut ends the requests whose connections have shown no life since a time, and installs a new witness.
func (t *Transport) cut(before time.Time, fresh *pool) {
	t.closeIdle()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.deadBefore, t.witness.pool = before, fresh
	for r := range t.requests {
		if r.conn != nil && r.aliveAt.Before(before) {
			r.cancel(ErrSilent)
			hangUp(r.conn) // cancelling leaves an HTTP/2 connection open
		}
	}
}

// gotConn notes a request's connection. One that has been idle since before a cut, in a borrowed
// pool, is closed before anything is written to it, and net/http then takes another.
func (t *Transport) gotConn(r *request, info httptrace.GotConnInfo) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r.conn, r.aliveAt = info.Conn, time.Now().Add(-info.IdleTime)
	if r.aliveAt.Before(t.deadBefore) {
		hangUp(r.conn)
		r.conn = nil
	}
}

// hangUp closes a dead connection without the farewell of TLS, which could block.
func hangUp(c net.Conn) {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	_ = c.Close() // the connection is dead either way
}
