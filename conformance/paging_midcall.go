package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/conformance/gate"
	"github.com/metastore/metastore/internal/conformance/proxy"
)

// The checks of Paging that come between the requests of a long call. They need a proxy, and do
// nothing without one; Faults then reports why there is none.

const (
	// leastPage is fewer bytes than a page of a list has, and more than the replies before the first.
	leastPage = 2 << 10
	// removals is how many of a list's first items may be deleted while it is read.
	removals = 2
)

func (h *harness) hasProxy() bool {
	_, _, whyNot := h.route()
	return whyNot == ""
}

// interleave makes a call on a new handle, and holds each of its requests while a rival moves, for up
// to wait. move is told how many bytes the call has received, and must not assert.
// It returns the number of requests.
func (h *harness) interleave(wait time.Duration, call func(*metastore.Store), move func(received int) error) int {
	h.Helper()
	p, dsn := h.needProxy()
	var meter gate.Meter
	p.Intercept(func(c proxy.Chunk) { meter.Payload(c) })
	s := h.openAt(dsn, metastore.WithClock(h.now))
	var (
		requests, received atomic.Int64
		// mu guards moving, the last move, and over.
		mu     sync.Mutex
		moving *pendingCall
		over   bool
	)
	p.Intercept(func(c proxy.Chunk) {
		size := meter.Payload(c)
		if c.Reply || size == 0 {
			received.Add(int64(size))
			return
		}
		requests.Add(1)
		mu.Lock()
		defer mu.Unlock()
		if over || moving != nil && (!moving.returned() || moving.err != nil) {
			return
		}
		moving = beginCall(h.ctx, func(context.Context) error { return move(int(received.Load())) })
		closedWithin(moving.done, wait)
	})
	call(s)
	mu.Lock()
	over = true
	mu.Unlock()
	if moving != nil {
		<-moving.done
		h.ok(moving.err, "a store answers other handles while a long call is held, or once it is let go")
	}
	return int(requests.Load())
}

// longList is a list that may take many requests.
type longList[T any] struct {
	method string
	read   func(context.Context, *metastore.Store) ([]T, error)
	// stays is the end of the list, which is there throughout.
	stays []T
	// remove, if set, deletes the i-th of the items before those, of which there are [removals].
	remove func(i int) error
}

// check deletes early items between the list's pages, and all of them by the end. Then it takes the
// server away at each of the first six requests, and at ever fewer of the rest.
func (l longList[T]) check(h *harness) {
	h.Helper()
	var got []T
	var err error
	requests, removed, mark := 0, 0, 0
	if h.hasProxy() {
		requests = h.interleave(h.cfg.waits.lock, func(s *metastore.Store) { got, err = l.read(h.ctx, s) }, func(received int) error {
			if l.remove == nil || removed == removals || received < mark+leastPage {
				return nil
			}
			removed, mark = removed+1, received
			return l.remove(removed - 1)
		})
		h.okOr(err, "a list succeeds while items are deleted", metastore.ErrUnavailable)
		if err == nil {
			first := slices.IndexFunc(got, func(item T) bool { return outcome(item, nil) == outcome(l.stays[0], nil) })
			equalList(h, l.stays, got[max(first, 0):], l.method+" holds all that was there throughout, though earlier items are deleted between its pages")
		}
	}
	for ; l.remove != nil && removed < removals; removed++ {
		h.ok(l.remove(removed), "an item of a long list can be deleted")
	}
	whole := method{l.method + " of many pages", func() (exercise, error) {
		return exercise{call: func(ctx context.Context, s *metastore.Store) error {
			got, err := l.read(ctx, s)
			return expect(fmt.Sprint(len(l.stays), " items"), fmt.Sprint(len(got), " items"), err)
		}}, nil
	}}
	rewrite, server, _ := h.route()
	fault := serverGone
	fault.patience /= 3
	for n := 2; n <= requests; n += max(1, n/3) {
		struck, err := h.strike(rewrite, server, whole, fault, int32(n))
		if h.noBreaches(err); !struck {
			return
		}
	}
}

// trimIsFencedPastAPage has bob take over as soon as alice's trim of all the partition's segments has
// taken the first or the last. It puts back those that went.
func (h *harness) trimIsFencedPastAPage(all []metastore.SegmentInfo, lease metastore.PartitionLease) {
	h.Helper()
	if !h.hasProxy() {
		return
	}
	last := all[len(all)-1]
	var seen []metastore.SegmentInfo
	var trimErr error
	deposed := false
	h.interleave(h.cfg.waits.lock, func(s *metastore.Store) {
		_, trimErr = s.DeleteSegmentsBefore(h.ctx, orders, 0, last.EndOffset+1, lease.Fence())
	}, func(int) (err error) {
		if deposed {
			return nil
		}
		for _, end := range list(all[0], last) {
			if _, err = h.b.FindSegmentForOffset(h.ctx, orders, 0, end.BaseOffset); err != nil {
				break
			}
		}
		if deposed = errors.Is(err, metastore.ErrNotFound); !deposed {
			return err
		}
		if err := h.b.ReleasePartitionLease(h.ctx, lease); err != nil {
			return err
		}
		if _, err := h.b.AcquirePartitionLease(h.ctx, leader, bob, ttl); err != nil {
			return err
		}
		seen, err = h.b.ListSegments(h.ctx, orders, 0, 0, 0)
		return err
	})
	h.okOr(trimErr, "a trim that races a takeover succeeds or is fenced", metastore.ErrFenced, metastore.ErrUnavailable)
	left := h.segments(leader)
	if deposed && len(left) != len(seen) {
		h.Errorf("each step of a trim is fenced: held DeleteSegmentsBefore once it had deleted some; bob took over and saw %d of %d segments; let go. Then there were %d.",
			len(seen), len(all), len(left))
		h.FailNow()
	}
	went := where(all, func(s metastore.SegmentInfo) bool {
		return !slices.ContainsFunc(left, func(kept metastore.SegmentInfo) bool { return kept.BaseOffset == s.BaseOffset })
	})
	h.addAll(went, "segments that were deleted can be added again")
}
