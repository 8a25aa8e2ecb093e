package httpconn

import (
	"cmp"
	"container/list"
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// guaranteedTurns is what a lane may always have, however busy the other Transports are.
	guaranteedTurns = 4
	// coordinationWeight is how many data requests make way for one of coordination. A connection
	// of its own is not enough for a large renewal, which also needs the server's time.
	coordinationWeight = 8
	// peakMemory is how long data goes on making way after a peak of coordination, so that it does
	// not rush in between the steps of a large renewal.
	peakMemory = 500 * time.Millisecond
	maxWait    = 30 * time.Second
)

// lane is one Transport's requests of one kind. server.mu guards active and waiting.
type lane struct {
	next    http.RoundTripper
	pool    *pool
	total   *laneTotal
	active  int
	waiting list.List // of chan struct{}, each closed when its turn comes
	copies  copyBudget
}

// laneTotal sums the lanes of one kind over a server's Transports.
type laneTotal struct{ active, busyLanes int }

// server is what the Transports that name one server have in common.
type server struct {
	connections atomic.Int64

	mu                                   sync.Mutex
	transports                           map[*Transport]struct{}
	data, coordination, reads, longPolls laneTotal
	// peak is the most coordination turns that were under way lately, and peakAt is when.
	peak   int
	peakAt time.Time
}

var servers = struct {
	sync.Mutex
	byName map[string]*server
}{byName: map[string]*server{}}

func (t *Transport) join() {
	servers.Lock()
	defer servers.Unlock()
	s := servers.byName[t.opts.Server]
	if s == nil {
		s = &server{transports: map[*Transport]struct{}{}}
	}
	if t.opts.Server != "" {
		servers.byName[t.opts.Server] = s
	}
	t.server, t.data.total, t.coordination.total = s, &s.data, &s.coordination
	t.reads.total, t.longPolls.total = &s.reads, &s.longPolls
	s.mu.Lock()
	defer s.mu.Unlock()
	s.transports[t] = struct{}{}
}

func (t *Transport) quit() {
	servers.Lock()
	defer servers.Unlock()
	t.server.mu.Lock()
	defer t.server.mu.Unlock()
	delete(t.server.transports, t)
	if len(t.server.transports) == 0 && servers.byName[t.opts.Server] == t.server {
		delete(servers.byName, t.opts.Server)
	}
}

// admitted is the key that marks a context as having its turn in a lane.
type admitted struct{ lane *lane }

func (l *lane) admits(ctx context.Context) bool { return ctx.Value(admitted{l}) != nil }

type reading struct{}

// Reading marks a context as that of a read. Coordination that only reads has a lane of its own:
// there is much of it even at rest, so heartbeats must not queue behind it, nor data make way for it.
// The mark has no effect on data, or on a read within a turn that [Transport.Admit] gave to a write.
func Reading(ctx context.Context) context.Context {
	return context.WithValue(ctx, reading{}, reading{})
}

// ReserveLongPoll takes a place for requests that the server holds on purpose, or reports that none
// is free. Requests made one after another under the context that it returns wait for no turn, and
// their silence casts no suspicion. The caller must call leave.
func (t *Transport) ReserveLongPoll(ctx context.Context) (_ context.Context, leave func(), ok bool) {
	l := &t.longPolls
	t.server.mu.Lock()
	defer t.server.mu.Unlock()
	if l.total.active >= t.opts.LongPollLimit {
		return ctx, nil, false
	}
	l.add(1)
	return context.WithValue(ctx, admitted{l}, l), func() {
		t.server.mu.Lock()
		defer t.server.mu.Unlock()
		l.add(-1)
	}, true
}

// Admit waits for a turn in the context's lane. Requests made one after another under the context
// that it returns share that turn, so a write does not queue again while what was read for it goes
// stale. The caller must call leave. RoundTrip admits a request that has no turn.
func (t *Transport) Admit(ctx context.Context) (_ context.Context, leave func(), err error) {
	l := t.lane(ctx)
	if l.admits(ctx) {
		return ctx, func() {}, nil
	}
	turn := make(chan struct{})
	t.server.mu.Lock()
	place := l.waiting.PushBack(turn)
	t.dispatch()
	t.server.mu.Unlock()
	leave = func() {
		t.server.mu.Lock()
		defer t.server.mu.Unlock()
		select {
		case <-turn:
			l.add(-1)
			t.dispatch()
		default:
			l.waiting.Remove(place)
		}
	}
	if err := t.await(ctx, turn); err != nil {
		leave()
		return ctx, nil, err
	}
	return context.WithValue(ctx, admitted{l}, l), leave, nil
}

func (t *Transport) await(ctx context.Context, turn <-chan struct{}) error {
	select {
	case <-turn:
		return nil
	default:
	}
	select {
	case <-turn:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-t.life.Done():
		return ErrClosed
	case <-time.After(maxWait):
		return ErrBusy
	}
}

// dispatch gives turns to those who wait, in order. A lane that still has waiters afterwards has
// turns under way, and the end of each calls dispatch again. server.mu is held.
func (t *Transport) dispatch() {
	t.coordination.fill(t.opts.CoordinationLimit)
	t.reads.fill(cmp.Or(t.opts.ReadLimit, t.opts.CoordinationLimit))
	s := t.server
	if now := time.Now(); s.coordination.active >= s.peak || now.Sub(s.peakAt) > peakMemory {
		s.peak, s.peakAt = s.coordination.active, now
	}
	t.data.fill(t.opts.DataLimit - coordinationWeight*s.peak)
}

// fill gives turns up to the lane's equal share of a limit.
func (l *lane) fill(limit int) {
	for l.waiting.Len() > 0 && (l.active < guaranteedTurns || l.total.active < limit && l.active*l.total.busyLanes < limit) {
		l.add(1)
		if turn, ok := l.waiting.Remove(l.waiting.Front()).(chan struct{}); ok {
			close(turn)
		}
	}
}

func (l *lane) add(n int) {
	l.total.busyLanes += min(l.active+n, 1) - min(l.active, 1)
	l.total.active += n
	l.active += n
}
