package crowd

import (
	"context"
	"sync"
	"time"
)

// Turn is a time in which only one operation sent requests.
type Turn struct {
	Operation string
	From, To  time.Time
}

// waitTurn is how long a wait for a notification has to send its request, before other calls go on.
const waitTurn = 50 * time.Millisecond

// observer counts the store calls of a process.
type observer struct {
	trace bool
	turn  sync.Mutex

	mu    sync.Mutex
	stats Stats
}

func (o *observer) StoreCall(ctx context.Context, _, operation string) (context.Context, func(error)) {
	o.record(func(s *Stats) { s.Calls[operation]++ })
	endTurn := func() {}
	if o.trace {
		endTurn = o.takeTurn(operation)
	}
	return ctx, func(err error) {
		endTurn()
		if err != nil {
			o.record(func(s *Stats) { s.Failures[operation]++ })
		}
	}
}

func (o *observer) takeTurn(operation string) (end func()) {
	o.turn.Lock()
	from := time.Now()
	end = sync.OnceFunc(func() {
		o.record(func(s *Stats) { s.Turns = append(s.Turns, Turn{operation, from, time.Now()}) })
		o.turn.Unlock()
	})
	if operation == "AwaitNotification" {
		time.AfterFunc(waitTurn, end)
	}
	return end
}

func (o *observer) record(change func(*Stats)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change(&o.stats)
}

// take returns the counts, and starts them again.
func (o *observer) take() (taken Stats) {
	o.record(func(s *Stats) { taken, *s = *s, Stats{Calls: map[string]int{}, Failures: map[string]int{}} })
	return taken
}
