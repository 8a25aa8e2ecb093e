// Package gate stops a call between two of its steps, so that a test can order a race. A step is a
// request that passes a [proxy.Proxy], or whatever the caller marks with [Gate.Step].
//
// A request is what a client sends on a connection between two replies. Holding a request also
// stands for holding the reply before it, since the server is in the same state at both.
package gate

import (
	"sync"

	"github.com/metastore/metastore/internal/conformance/proxy"
)

// Stop says where a [Hold] stops a call.
type Stop int

const (
	// Never only records the call's steps.
	Never Stop = iota
	// AtRequest holds the step that follows the expected ones, before it reaches the server.
	AtRequest
	// AtReply holds the reply to the last of the expected requests, and then loses it.
	AtReply
)

// AnySize stands for an expected step whose size does not matter.
const AnySize = 0

// Gate watches one handle. The zero Gate lets everything through.
type Gate struct {
	mu    sync.Mutex
	hold  *Hold
	meter Meter
}

// Hold is one call's passage through a Gate, whose mutex guards it.
type Hold struct {
	gate *Gate
	stop Stop
	// expected holds the sizes of the steps that are still to pass. A request of another size, such as
	// a handshake or a pool's ping, is a stray: it passes without moving the place of the stop.
	expected []int
	strays   int
	sizes    []int
	// unanswered holds, for each connection, the indexes in sizes of the requests that await a reply.
	unanswered map[*proxy.Conn][]int
	stopped    bool
	// lost is the connection whose reply is held.
	lost              *proxy.Conn
	reached, released chan struct{}
}

// Arm starts to count steps. expected gives the sizes that an earlier Hold recorded for the steps
// up to the stop. The caller must call [Hold.Release].
func (g *Gate) Arm(stop Stop, expected []int) *Hold {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hold = &Hold{
		gate: g, stop: stop, expected: expected, unanswered: map[*proxy.Conn][]int{},
		reached: make(chan struct{}), released: make(chan struct{}),
	}
	return g.hold
}

// Step marks a step of a call that has no network, and blocks if the call is to stop there.
func (g *Gate) Step() {
	g.pass(func(h *Hold) bool {
		if h != nil && !h.stopped && !h.send(nil, AnySize, true) {
			h.answer(nil)
		}
		return h != nil && h.stopped
	})
}

// Intercept is the proxy's [proxy.Interceptor], and must see every connection from its start.
// Once a call has stopped, nothing more passes from the client on any connection.
func (g *Gate) Intercept(c proxy.Chunk) {
	g.pass(func(h *Hold) bool {
		f := g.meter.framingFor(c)
		if h == nil {
			return false
		}
		switch size := f.payload(c.Data); {
		case h.stopped || size == 0:
		case c.Reply:
			h.answer(c.Conn)
		default:
			h.send(c.Conn, size, f == http2)
		}
		return h.stopped && (!c.Reply || c.Conn == h.lost)
	})
}

// pass waits for the release if judge, which runs under the mutex, says so.
func (g *Gate) pass(judge func(*Hold) (wait bool)) {
	g.mu.Lock()
	h := g.hold
	wait := judge(h)
	g.mu.Unlock()
	if wait {
		<-h.released
	}
}

// send counts data from the client, and reports whether the call stops there. Unless it is known to
// be whole, the data continues a request that has not been answered.
func (h *Hold) send(conn *proxy.Conn, size int, whole bool) bool {
	if open := h.unanswered[conn]; len(open) > 0 && !whole {
		h.sizes[open[len(open)-1]] += size
		return false
	}
	inFlight := 0
	for _, open := range h.unanswered {
		inFlight += len(open)
	}
	if h.stop == AtRequest && inFlight >= len(h.expected) {
		h.halt()
		return true
	}
	h.unanswered[conn] = append(h.unanswered[conn], len(h.sizes))
	h.sizes = append(h.sizes, size)
	return false
}

func (h *Hold) answer(conn *proxy.Conn) {
	for _, i := range h.unanswered[conn] {
		if len(h.expected) == 0 || !Alike(h.expected[0], h.sizes[i]) {
			h.strays++
			continue
		}
		if h.expected = h.expected[1:]; len(h.expected) == 0 && h.stop == AtReply {
			h.lost = conn
			h.halt()
		}
	}
	delete(h.unanswered, conn)
}

func (h *Hold) halt() {
	h.stopped = true
	close(h.reached)
}

// Alike reports whether two sizes can be those of one request, whose numbers vary in length.
func Alike(expected, size int) bool {
	return expected == AnySize || max(expected-size, size-expected) <= 6+expected/50
}

// Reached is closed when the call has stopped.
func (h *Hold) Reached() <-chan struct{} { return h.reached }

// Release lets the call go on, after cutting the connection of a reply that is to be lost.
// Releasing again does nothing.
func (h *Hold) Release() {
	h.gate.mu.Lock()
	defer h.gate.mu.Unlock()
	if h.gate.hold != h {
		return
	}
	h.gate.hold = nil
	if h.lost != nil {
		h.lost.Cut()
	}
	close(h.released)
}

// Sizes returns the size of each step that passed. Call it after Release.
func (h *Hold) Sizes() []int { return h.sizes }

// Strays returns how many requests passed that were not expected. Call it after Release.
func (h *Hold) Strays() int { return h.strays }
