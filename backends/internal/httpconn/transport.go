// Package httpconn is an http.RoundTripper for the backends whose server speaks HTTP. It keeps
// coordination from waiting behind data, notices when its connections have gone silent, bounds the
// connections of a whole process, and leaves nothing behind when it is closed.
package httpconn

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"

	"github.com/metastore/metastore/driver"
)

const (
	// Coordination keeps a few connections, so that it works on a server that accepts no more.
	coordinationIdleTimeout = 90 * time.Second
	coordinationIdleLimit   = 8
	longPollIdleTimeout     = 2 * time.Second
)

var (
	// ErrClosed ends the requests of a Transport that is closed.
	ErrClosed = errors.New("the connections have been closed")
	// ErrSilent ends a request whose connection is taken for dead. The server may have acted on it.
	ErrSilent = errors.New("the request's connection went silent, though new ones work")
	// ErrBusy ends a request that waited too long for its turn. It was not sent.
	ErrBusy = errors.New("too many requests are waiting for a connection")
)

// Options configure a Transport.
type Options struct {
	// Template says how to connect. It is cloned, and never used or changed.
	Template *http.Transport
	// Borrowed, if set, is the service's own transport, and carries the data requests. It also
	// carries coordination unless it is Template, since a clone would bypass what it wraps.
	Borrowed http.RoundTripper
	// DataLimit and CoordinationLimit are how many requests of each kind may be under way.
	DataLimit, CoordinationLimit int
	// ReadLimit is the same for the coordination that [Reading] marks. 0 means CoordinationLimit.
	ReadLimit int
	// LongPollLimit is how many places [Transport.ReserveLongPoll] may give out.
	LongPollLimit int
	// DataIdleTimeout is how long a data connection is kept unused. 0 means as for coordination.
	DataIdleTimeout time.Duration
	// Server, if set, makes the limits those of all the process's Transports that name it.
	Server string
	// PingPath is a path that the server answers cheaply to a GET without credentials. Any status will do.
	PingPath string
}

// wrapped reports whether every request must go through Borrowed.
func (o Options) wrapped() bool {
	plain, _ := o.Borrowed.(*http.Transport)
	return o.Borrowed != nil && plain != o.Template
}

// Transport is the RoundTripper. It returns a reply only once it has read the whole body.
type Transport struct {
	opts                                 Options
	server                               *server
	data, coordination, reads, longPolls lane
	life                                 context.Context
	end                                  context.CancelFunc
	running                              sync.WaitGroup // requests, dials and pings

	mu       sync.Mutex
	requests map[*request]struct{}
	witness  witness
	// deadBefore is the time before which a connection's last sign of life counts for nothing.
	deadBefore time.Time
}

// request is a request under way. Transport.mu guards conn and aliveAt.
type request struct {
	cancel  context.CancelCauseFunc
	conn    net.Conn
	aliveAt time.Time // when conn was last known to work
}

// New returns a Transport, which has no connection yet.
func New(opts Options) *Transport {
	t := &Transport{opts: opts, requests: map[*request]struct{}{}}
	t.life, t.end = context.WithCancel(context.Background())
	t.data.pool = t.newPool(opts.DataLimit, cmp.Or(opts.DataIdleTimeout, coordinationIdleTimeout))
	t.coordination.pool = t.newPool(coordinationIdleLimit, coordinationIdleTimeout)
	t.longPolls.pool = t.newPool(opts.LongPollLimit, longPollIdleTimeout)
	t.witness.pool = t.newPool(1, 0)
	t.data.next, t.coordination.next, t.longPolls.next = t.data.pool.transport, t.coordination.pool.transport, t.longPolls.pool.transport
	if opts.Borrowed != nil {
		t.data.next = opts.Borrowed
		if opts.wrapped() {
			t.coordination.next, t.longPolls.next = opts.Borrowed, opts.Borrowed
		}
	}
	t.reads.next = t.coordination.next
	t.join()
	return t
}

func (t *Transport) lane(ctx context.Context) *lane {
	switch {
	case t.longPolls.admits(ctx):
		return &t.longPolls
	case !driver.IsCoordination(ctx):
		return &t.data
	case ctx.Value(reading{}) != nil && !t.coordination.admits(ctx):
		return &t.reads
	}
	return &t.coordination
}

// RoundTrip sends a request in the lane that its context names.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, leave, err := t.Admit(req.Context())
	if err != nil {
		return nil, errors.Join(err, closeBody(req))
	}
	defer leave()
	l, req := t.lane(ctx), req.WithContext(ctx)
	if why, ok := ctx.Value(repeatKey{}).(Repeat); ok && l != &t.longPolls {
		return t.sendRepeatable(l, req, why)
	}
	return t.send(l, l.next, req)
}

// send sends a request once, where Close and the witness can end it.
func (t *Transport) send(l *lane, next http.RoundTripper, req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	defer cancel(nil)
	r := &request{cancel: cancel}
	if !t.track(r) {
		return nil, errors.Join(ErrClosed, closeBody(req))
	}
	defer t.untrack(r)
	expectsReply := l != &t.longPolls
	if expectsReply {
		defer t.watch(req.URL)()
	}

	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { t.gotConn(r, info) }})
	reply, err := exchange(next, req.WithContext(traced))
	switch cause := context.Cause(ctx); {
	case err == nil:
		t.keepWitness(ctx, r, req.URL)
	case errors.Is(cause, ErrSilent), errors.Is(cause, ErrClosed):
		err = cause
	case expectsReply && errors.Is(cause, context.DeadlineExceeded): // a short deadline would hide every stall
		t.suspect(req.URL)
	}
	return reply, err
}

func closeBody(req *http.Request) error {
	if req.Body == nil {
		return nil
	}
	return req.Body.Close()
}

// exchange sends a request and reads the whole reply, which frees the connection.
func exchange(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	reply, err := next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(reply.Body)
	if err := errors.Join(err, reply.Body.Close()); err != nil {
		return nil, err
	}
	reply.Body = io.NopCloser(bytes.NewReader(body))
	return reply, nil
}

// begin counts a piece of work that Close must wait for, unless the Transport is closed.
func (t *Transport) begin() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.life.Err() != nil {
		return false
	}
	t.running.Add(1)
	return true
}

func (t *Transport) track(r *request) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.life.Err() != nil {
		return false
	}
	t.running.Add(1)
	t.requests[r] = struct{}{}
	return true
}

func (t *Transport) untrack(r *request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.requests, r)
	t.running.Done()
}

// Close ends every request and dial, and closes every connection but those of Options.Borrowed.
func (t *Transport) Close() {
	t.mu.Lock()
	for r := range t.requests {
		r.cancel(ErrClosed)
	}
	t.end() // The dials end second, so that a request whose dial fails already knows why.
	t.mu.Unlock()
	t.running.Wait()
	t.quit()
	for _, p := range []*pool{t.data.pool, t.coordination.pool, t.longPolls.pool, t.witness.pool} {
		p.close()
	}
}
