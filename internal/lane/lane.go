// Package lane marks the calls that keep leases alive, so that a backend can serve them apart from
// the commits and reads that may be waiting in any number.
package lane

import "context"

type key struct{}

// Coordination returns a context whose calls must not wait behind data.
func Coordination(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, key{}) }

// IsCoordination reports whether a context comes from Coordination.
func IsCoordination(ctx context.Context) bool { return ctx.Value(key{}) != nil }
