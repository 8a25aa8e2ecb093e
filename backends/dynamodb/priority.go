package dynamodb

import (
	"context"
	"sync"
	"time"

	"github.com/metastore/metastore/driver"
)

// maxYield is how long one try of a data request waits for coordination calls.
const maxYield = 5 * time.Second

// access is the kind of capacity that a request uses. DynamoDB limits the two separately.
type access int

const (
	reading access = iota
	writing
)

// priority keeps a handle's data requests from crowding out its coordination calls at the server.
// Commits use up the capacity of the partition key that renewals need, and a renewal conflicts with
// any segment transaction on its lease item. So once the server has refused a coordination call's
// request as busy, data requests of that kind wait until the call has ended.
type priority struct {
	mu      sync.Mutex
	waiting [2]int           // the refused calls that have not ended, by access
	clear   [2]chan struct{} // closed when waiting falls to 0
}

// coordinationCall is kept in the call's context. priority.mu guards it.
type coordinationCall struct{ refused [2]bool }

type coordinationKey struct{ *priority }

// begin starts a coordination call. The caller must call done when the call has ended.
func (p *priority) begin(ctx context.Context) (_ context.Context, done func()) {
	call := new(coordinationCall)
	return context.WithValue(ctx, coordinationKey{p}, call), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for kind, refused := range call.refused {
			if !refused {
				continue
			}
			if p.waiting[kind]--; p.waiting[kind] == 0 {
				close(p.clear[kind])
				p.clear[kind] = nil
			}
		}
	}
}

// refused notes that the server was too busy for a request. It ignores data requests.
func (p *priority) refused(ctx context.Context, kind access) {
	call, ok := ctx.Value(coordinationKey{p}).(*coordinationCall)
	if !ok {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if call.refused[kind] {
		return
	}
	call.refused[kind] = true
	if p.waiting[kind]++; p.waiting[kind] == 1 {
		p.clear[kind] = make(chan struct{})
	}
}

// yield makes a data request wait for the coordination calls that have been refused. A
// coordinator's reads and notifications neither wait nor make others wait.
func (p *priority) yield(ctx context.Context, kind access) error {
	p.mu.Lock()
	cleared := p.clear[kind]
	p.mu.Unlock()
	if cleared == nil || driver.IsCoordination(ctx) || ctx.Value(coordinationKey{p}) != nil {
		return nil
	}
	select {
	case <-cleared:
	case <-time.After(maxYield):
	case <-ctx.Done():
	}
	return ctx.Err()
}
