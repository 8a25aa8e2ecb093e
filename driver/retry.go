package driver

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

// RetryPolicy says how long to pause between tries, and when to give up.
type RetryPolicy struct {
	// First is the longest first pause. It doubles up to Max, and each pause is a random part of it.
	First, Max time.Duration
	// Budget is how long to keep trying before the store counts as unavailable.
	Budget time.Duration
}

// NetworkRetry returns the policy that suits a store across a network.
func NetworkRetry() RetryPolicy {
	return RetryPolicy{First: 2 * time.Millisecond, Max: 250 * time.Millisecond, Budget: 30 * time.Second}
}

// Retry runs step under [NetworkRetry] until it returns anything but [ErrAgain].
func Retry(ctx context.Context, step func() error) error { return NetworkRetry().Do(ctx, step) }

// Do runs step until it returns anything but ErrAgain, ctx ends, or the budget is spent.
func (p RetryPolicy) Do(ctx context.Context, step func() error) error {
	var next func(error) (time.Duration, error)
	for {
		err := step()
		// A spent budget inside step is final too, though it wraps ErrAgain.
		if !errors.Is(err, ErrAgain) || errors.Is(err, metastore.ErrUnavailable) {
			return err
		}
		if next == nil {
			next = p.Delays()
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

// Delays returns a function that gives the pause after each failure, or ErrUnavailable once the
// budget is spent.
func (p RetryPolicy) Delays() func(failure error) (time.Duration, error) {
	start, longest := time.Now(), p.First
	return func(failure error) (time.Duration, error) {
		if time.Since(start) >= p.Budget {
			return 0, fmt.Errorf("%w: still busy after %v: %w", metastore.ErrUnavailable, p.Budget, failure)
		}
		pause := rand.N(max(longest, 1))
		longest = min(2*longest, p.Max)
		return pause, nil
	}
}

// Again marks a driver's error as contention.
func Again(err error) error {
	return fmt.Errorf("%w: %w", ErrAgain, err)
}
