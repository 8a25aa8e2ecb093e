//go:build unix

package released

import (
	"testing"
	"time"

	"github.com/metastore/metastore/internal/testing/durable"
	"github.com/metastore/metastore/internal/testing/fleet"
)

func TestARollingUpgradeAndRollbackRepeatNoRecord(t *testing.T) {
	t.Parallel()
	durable.Each(t, func(t *testing.T, dsn string) {
		t.Parallel()
		g := fleet.NewGroup(t, dsn, time.Hour) // no lease expires, so each one that moves was handed over
		old := g.Join("old", fleet.Released)
		first := g.Await("old")

		upgraded := g.Join("upgraded", fleet.Today)
		g.Await("old", "upgraded")
		old.Stop()
		g.Await("upgraded")

		g.Join("rolledback", fleet.Released)
		g.Await("upgraded", "rolledback")
		upgraded.Stop()
		g.Await("rolledback")

		g.RequireUnbroken(first["old"])
	})
}

func TestEachTakesOverWhenTheOtherIsKilled(t *testing.T) {
	t.Parallel()
	durable.Each(t, func(t *testing.T, dsn string) {
		t.Parallel()
		g := fleet.NewGroup(t, dsn, 6*time.Second)
		kill := func(victim *fleet.Process, name, survivor string) {
			share := g.AwaitCommits(name, survivor)[name]
			victim.Kill()
			g.Await(survivor)
			g.RequireResumed(share)
		}
		old, upgraded := g.Join("old", fleet.Released), g.Join("upgraded", fleet.Today)
		kill(old, "old", "upgraded")
		g.Join("rolledback", fleet.Released)
		kill(upgraded, "upgraded", "rolledback")
	})
}
