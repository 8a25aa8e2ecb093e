package httpconn

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

// One connection can die while the others, and the witness, answer. Nothing tells its request from a
// slow one, except sending it again. So an overdue request that allows it gets a copy on a new
// connection, while the original goes on waiting. A slow server gets few copies: a lane has few under
// way, and none for a while after an original has answered after all.
const (
	maxCopies = 2
	copyPause = 5 * time.Second
	// firstCopyTimeout doubles with each further copy of a request.
	firstCopyTimeout = 4 * time.Second
)

// Repeat says why a request may be under way twice.
type Repeat int

const (
	// Harmless is a request that may apply twice, such as a read.
	Harmless Repeat = iota + 1
	// Conditional is a write that applies at most once, and has status 200 only if it has applied.
	Conditional
)

type repeatKey struct{}

// Repeatable marks the context of one request as allowing a copy.
func Repeatable(ctx context.Context, why Repeat) context.Context {
	return context.WithValue(ctx, repeatKey{}, why)
}

// uncopied holds the hosts, with their ports, that get no copies.
var uncopied sync.Map

// ForgoCopies sends no copies to a host and port until undo is called. It is for tests that count
// requests, which a loaded machine can make overdue at any moment.
func ForgoCopies(host string) (undo func()) {
	uncopied.Store(host, true)
	return func() { uncopied.Delete(host) }
}

// copyBudget bounds a lane's copies.
type copyBudget struct {
	mu          sync.Mutex
	underWay    int
	pausedUntil time.Time
}

func (b *copyBudget) take() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.underWay == maxCopies || time.Now().Before(b.pausedUntil) {
		return false
	}
	b.underWay++
	return true
}

func (b *copyBudget) giveBack() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.underWay--
}

func (b *copyBudget) pause() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pausedUntil = time.Now().Add(copyPause)
}

// resender is a request that may get copies.
type resender struct {
	transport *Transport
	lane      *lane
	req       *http.Request
	body      []byte
	why       Repeat

	// These are the outcome of sendCopies. reply is nil if the last copy got none.
	sent  int
	reply *http.Response
}

// sendRepeatable sends a request, and copies of it while it is overdue.
func (t *Transport) sendRepeatable(l *lane, req *http.Request, why Repeat) (*http.Response, error) {
	if _, forgone := uncopied.Load(req.URL.Host); forgone {
		return t.send(l, l.next, req)
	}
	r := &resender{transport: t, lane: l, req: req, why: why}
	if req.Body != nil {
		var err error
		r.body, err = io.ReadAll(req.Body)
		if err := errors.Join(err, req.Body.Close()); err != nil {
			return nil, err
		}
	}
	original, endOriginal := context.WithCancelCause(req.Context())
	copies, endCopies := context.WithCancel(req.Context())
	defer endCopies()
	copied := make(chan struct{})
	timer := time.AfterFunc(stallAfter, func() {
		defer close(copied)
		r.sendCopies(copies, original)
		endOriginal(ErrSilent)
	})
	reply, err := r.send(original, l.next)
	endOriginal(nil)
	if timer.Stop() {
		return reply, err
	}
	if err != nil || r.settles(reply) {
		endCopies()
	}
	<-copied
	if err == nil && r.sent > 0 {
		l.copies.pause()
	}
	switch {
	case r.sent == 0, err == nil && r.settles(reply):
		return reply, err
	case r.reply != nil && r.settles(r.reply):
		return r.reply, nil
	case err == nil && r.sent == 1 && r.reply != nil && r.reply.StatusCode == reply.StatusCode:
		return reply, nil // both were refused
	case why == Harmless, req.Context().Err() != nil && err != nil, errors.Is(err, ErrClosed):
		return nil, err
	}
	return nil, ErrSilent // one may have been refused because the other applied
}

// settles reports whether a reply stands, whatever became of the request's other copies.
func (r *resender) settles(reply *http.Response) bool {
	return r.why == Harmless || reply.StatusCode == http.StatusOK
}

// sendCopies sends one copy after another, until one is answered or the original has ended.
func (r *resender) sendCopies(ctx, original context.Context) {
	for timeout := firstCopyTimeout; original.Err() == nil; {
		if !r.lane.copies.take() {
			sleep(original, stallAfter/10)
			continue
		}
		began := time.Now()
		r.sendCopy(ctx, timeout)
		if r.reply != nil {
			if r.reply.StatusCode != http.StatusOK { // the original's answer may be a better one, and close behind
				sleep(original, pingGrace+2*time.Since(began))
			}
			return
		}
		sleep(original, timeout-time.Since(began))
		timeout *= 2
	}
}

func (r *resender) sendCopy(ctx context.Context, timeout time.Duration) {
	defer r.lane.copies.giveBack()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	next := r.lane.next
	if !r.transport.opts.wrapped() {
		fresh := r.transport.newPool(1, 0)
		defer fresh.close()
		next = fresh.transport
	}
	r.sent++
	// A server that turns the copy away says nothing of the original.
	if reply, err := r.send(ctx, next); err == nil && reply.StatusCode != http.StatusTooManyRequests && reply.StatusCode < http.StatusInternalServerError { //nolint:bodyclose // The body is in memory, and goes to the caller.
		r.reply = reply
	}
}

func (r *resender) send(ctx context.Context, next http.RoundTripper) (*http.Response, error) {
	req := r.req.Clone(ctx)
	if req.Body = http.NoBody; len(r.body) > 0 {
		req.Body = io.NopCloser(bytes.NewReader(r.body))
	}
	return r.transport.send(r.lane, next, req)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
