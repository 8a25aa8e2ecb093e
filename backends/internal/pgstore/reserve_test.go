package pgstore

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheReserveServesUrgentCallsBeforeReads(t *testing.T) {
	r := &reserve{taken: true}
	var waiting []*waiter
	for _, urgent := range []bool{false, true, false, true, true, false} {
		w := &waiter{urgent: urgent, turn: make(chan struct{})}
		waiting = append(waiting, w)
		r.waiters.PushBack(w)
	}
	for _, next := range []int{4, 1, 3, 0, 2, 5} { // the newest and the oldest in turn, and then the reads in order
		r.endTurn()
		select {
		case <-waiting[next].turn:
		default:
			assert.Failf(t, "another call got the turn", "it was that of number %d", next)
		}
	}
}
