package coordinator_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMembersThatStartTogetherMoveNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.topic("t", 64)
		starts, ends := w.churn(func() {
			for range 8 {
				w.join("t")
				w.run(poll / 20)
			}
			w.run(poll)
		})
		w.requireBalanced("a poll after the last start")
		assert.Equal(t, 64, starts)
		assert.Empty(t, ends)
	})
}

func TestAStreamOfArrivalsHoldsNobodyBackForLong(t *testing.T) {
	inWorld(t, func(w *world) {
		w.topic("t", 64)
		for range 25 {
			w.join("t")
			w.run(poll / 20)
		}
		assert.Positive(t, w.shares()[0])
	})
}
