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
	var next func(error) (time.Duration, error)
	for {
		err := step()
		// A spent budget inside step is final too, though it wraps ErrAgain.
		if !errors.Is(err, ErrAgain) || errors.Is(err, metastore.ErrUnavailable) {
			return err
		}
		if next == nil {
			next = p.Pacer()
		}
		pause, err := next(err)
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// Pacer returns a function that gives the pause after each failure, or ErrUnavailable once the
// budget is spent.
func (p Policy) Pacer() func(failure error) (time.Duration, error) {
	start, longest := time.Now(), p.First
	return func(failure error) (time.Duration, error) {
		if time.Since(start) >= p.Budget {
			return 0, fmt.Errorf("%w: still busy after %v: %w", metastore.ErrUnavailable, p.Budget, failure)
		}
		pause := rand.N(longest)
		longest = min(2*longest, p.Max)
		return pause, nil
	}
}

// Again marks a driver's error as contention.
func Again(err error) error {
	return fmt.Errorf("%w: %w", ErrAgain, err)
}
