package pgstore

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAnAcquireWaitsForItsTurnButNeverLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, turns := t.Context(), make(acquireTurns, 1)
		waited := func(call func()) time.Duration {
			start := time.Now()
			call()
			return time.Since(start)
		}
		time.AfterFunc(time.Second, turns.take(ctx, time.Hour, time.Hour))
		assert.Equal(t, time.Second, waited(func() { turns.letPass(ctx) }), "until the holder ends")

		endStuck := turns.take(ctx, time.Hour, time.Minute)
		assert.Equal(t, time.Second, waited(func() { turns.take(ctx, time.Second, time.Hour)() }), "until the waiter gives up")
		var end func()
		assert.Equal(t, 59*time.Second, waited(func() { end = turns.take(ctx, time.Hour, time.Hour) }), "until the holder is overdue")
		endStuck()
		assert.Len(t, turns, 1, "an overdue holder must not end the next one's turn")
		end()
		assert.Empty(t, turns)
	})
}
