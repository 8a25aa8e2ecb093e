// Package setup lets the migrate command ask more of Open than a service does.
package setup

import "context"

type completeKey struct{}

// Complete marks an Open that must fail if it cannot apply the store's additions.
func Complete(ctx context.Context) context.Context {
	return context.WithValue(ctx, completeKey{}, true)
}

// MustComplete reports whether Complete marked the context.
func MustComplete(ctx context.Context) bool { return ctx.Value(completeKey{}) != nil }
