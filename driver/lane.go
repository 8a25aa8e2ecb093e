package driver

import (
	"context"

	"github.com/metastore/metastore/internal/lane"
)

// IsCoordination reports whether a context is that of a call on which leases depend: registering or
// deregistering an agent, keeping its session, acquiring or releasing leases, and any call that a
// coordinator makes for itself, reads included. A backend that limits its connections or queues its
// requests must not let these wait behind the other calls, or a busy process loses its leases.
func IsCoordination(ctx context.Context) bool { return lane.IsCoordination(ctx) }
