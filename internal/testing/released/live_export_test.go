//go:build unix

package released

import (
	"bytes"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/fleet"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/transfer"
)

func TestLiveExportsPassBetweenTheReleases(t *testing.T) {
	ctx, from := t.Context(), testenv.SQLite.DSN(t)
	source := testenv.Open(t, from)
	fence := testenv.Lease(t, source, "log", "leader", time.Hour).Fence()
	require.NoError(t, source.AddSegment(ctx, metastore.SegmentInfo{Topic: "log", EndOffset: 9}, fence))
	requireWatermark := func(store *metastore.Store) {
		partition, err := store.GetPartition(ctx, "log", 0)
		require.NoError(t, err)
		assert.EqualValues(t, 10, partition.HighWatermark)
	}

	var ours bytes.Buffer
	_, err := transfer.Export(ctx, source, &ours, transfer.Options{AllowLive: true})
	require.NoError(t, err)
	to := testenv.SQLite.DSN(t)
	command := exec.CommandContext(ctx, fleet.ReleasedCommand(t), "import", "-", "--dsn", to)
	command.Stdin = &ours
	out, err := command.CombinedOutput()
	require.NoError(t, err, "%s", out)
	requireWatermark(testenv.Open(t, to))

	theirs, err := exec.CommandContext(ctx, fleet.ReleasedCommand(t), "export", "--allow-live", "--dsn", from).Output()
	require.NoError(t, err)
	restored := testenv.Open(t, testenv.SQLite.DSN(t))
	_, err = transfer.Import(ctx, restored, bytes.NewReader(theirs), transfer.Options{Repair: true})
	require.NoError(t, err)
	requireWatermark(restored)
}
