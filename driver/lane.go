package driver

import (
	"context"

	"github.com/metastore/metastore/internal/lane"
)

// IsCoordination reports whether a context is that of a call on which leases depend: registering or
// deregistering an agent, or acquiring or releasing leases. Store marks them. A backend that limits
// its connections or queues its requests must not let these wait behind the other calls, or a busy
// process loses its leases.
func IsCoordination(ctx context.Context) bool { return lane.IsCoordination(ctx) }
