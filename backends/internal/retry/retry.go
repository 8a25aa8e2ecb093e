// Package retry paces the repeats of work that lost to contention.
package retry

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/metastore/metastore"
)

// ErrAgain is what a step returns when it lost a race and is known to have changed nothing. Wrap
// it around a driver's error to keep that in the chain.
var ErrAgain = errors.New("contention")

// Policy says how long to pause between tries, and when to give up.
type Policy struct {
	// First is the longest first pause. It doubles up to Max, and each pause is a random part of it.
	First, Max time.Duration
	// Budget is how long to keep trying before the store counts as unavailable.
	Budget time.Duration
}

// Network suits a store across a network.
var Network = Policy{First: 2 * time.Millisecond, Max: 250 * time.Millisecond, Budget: 30 * time.Second}

// Do runs step until it returns anything but ErrAgain, ctx ends, or the budget is spent.
func (p Policy) Do(ctx context.Context, step func() error) error {
	start := time.Now()
	for pause := p.First; ; pause = min(2*pause, p.Max) {
		err := step()
		// A spent budget inside step is final too, though it wraps ErrAgain.
		if !errors.Is(err, ErrAgain) || errors.Is(err, metastore.ErrUnavailable) {
			return err
		}
		if time.Since(start) >= p.Budget {
			return fmt.Errorf("%w: still busy after %v: %w", metastore.ErrUnavailable, p.Budget, err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(rand.N(pause)):
		}
	}
}

// Again marks a driver's error as contention.
func Again(err error) error {
	return fmt.Errorf("%w: %w", ErrAgain, err)
}
