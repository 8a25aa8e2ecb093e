//go:build unix

package acceptance

import (
	"maps"
	"testing"
	"time"

	"github.com/metastore/metastore/internal/testing/durable"
	"github.com/metastore/metastore/internal/testing/fleet"
	"github.com/metastore/metastore/internal/testing/fleet/peer"
)

func init() { maps.Copy(roles, fleet.Roles) }

func TestProcessesStopCrashAndFreeze(t *testing.T) {
	durable.Each(t, func(t *testing.T, dsn string) {
		t.Parallel()
		g := fleet.NewGroup(t, dsn, 6*time.Second)
		g.Join("stays", fleet.Today)
		g.Join("freezes", fleet.Today)
		stops, crashes := g.Join("stops", fleet.Today), g.Join("crashes", fleet.Today)
		before := g.Await("stays", "stops", "crashes", "freezes")

		stops.Stop()
		after := g.Await("stays", "crashes", "freezes")
		g.RequireUnbroken(before["stops"])

		crashes.Kill()
		g.Freeze("freezes")
		g.Await("stays")
		g.Thaw("freezes")
		g.Await("stays", "freezes")
		g.AwaitEvent(peer.Fenced, after["freezes"])
	})
}
