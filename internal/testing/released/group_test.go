//go:build unix

package released

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator"
	"github.com/metastore/metastore/internal/testing/fleet"
)

// Members with and without a session each take partitions from the release, and hand them back.
func TestARollingUpgradeAndRollbackRepeatNoRecord(t *testing.T) {
	t.Parallel()
	fleet.Each(t, func(t *testing.T, dsn string) {
		g := fleet.NewGroup(t, dsn, time.Hour) // no lease expires, so each one that moves was handed over
		session := fleet.Session(time.Minute)  // too long for a busy machine to lose
		old := g.Join("old", fleet.Released)
		first := g.Await("old")

		// A standby and a drained member cannot go along with an even share, so they stay out.
		require.NoError(t, coordinator.Drain(t.Context(), g.Store, "sessionless"))
		sessionless := g.Join("sessionless", fleet.Today)
		g.Join("standby", fleet.Today, fleet.Standby, session)
		g.AwaitAside("sessionless", "standby")
		g.AwaitMoreCommits(first["old"])
		g.RequireOnlyMoved(first)

		upgraded := g.Join("upgraded", fleet.Today, session)
		mixed := g.Await("old", "upgraded")

		// A handler that keeps failing adds coordinator.failing to its member's record. The release works on.
		failing := mixed["upgraded"][0].LeaseKey
		require.NoError(t, upgraded.Do(t.Context(), "FailOn", failing))
		g.AwaitFailing("upgraded", failing)
		g.AwaitMoreCommits(mixed["old"])
		require.ElementsMatch(t, fences(mixed), fences(g.Await("old", "upgraded")), "no lease changes hands")
		g.AwaitFailing("upgraded", failing)
		g.RequireNeverWorked("standby")

		// Once the release has gone, the standby takes what no other can, and the drained member nothing.
		old.Stop()
		g.AwaitAside()
		g.Await("upgraded")
		upgraded.Stop()
		g.AwaitCommits("standby")
		g.RequireNeverWorked("sessionless")

		// The release notifies nobody, so a settled group could take 30 s to notice it. Undrain does notify.
		g.Join("rolledback", fleet.Released)
		g.AwaitRegistered("sessionless", "standby", "rolledback")
		require.NoError(t, coordinator.Undrain(t.Context(), g.Store, "sessionless"))
		g.Await("rolledback", "sessionless")
		sessionless.Stop()
		g.Await("rolledback")

		g.RequireUnbroken(first["old"])
	})
}

func fences(shares fleet.Shares) (fences []metastore.Fence) {
	for _, lease := range shares.All() {
		fences = append(fences, lease.Fence())
	}
	return fences
}

// The release has no session and expires nobody, so in both directions it is the leases that run out.
func TestEachTakesOverWhenTheOtherIsKilled(t *testing.T) {
	t.Parallel()
	fleet.Each(t, func(t *testing.T, dsn string) {
		timeout := fleet.ShortTimeout(dsn)
		g := fleet.NewGroup(t, dsn, timeout)
		old := g.Join("old", fleet.Released)
		sessionless, upgraded := g.Join("sessionless", fleet.Today), g.Join("upgraded", fleet.Today, fleet.Session(timeout))
		shares := g.AwaitCommits("old", "sessionless", "upgraded")
		old.Kill()
		g.Await("sessionless", "upgraded") // neither had four, so each has taken some
		g.RequireResumed(shares["old"])

		g.Join("rolledback", fleet.Released)
		shares = g.AwaitCommits("rolledback", "sessionless", "upgraded")
		sessionless.Kill()
		upgraded.Kill()
		g.Await("rolledback")
		g.RequireResumed(shares["sessionless"])
		g.RequireResumed(shares["upgraded"])
	})
}
