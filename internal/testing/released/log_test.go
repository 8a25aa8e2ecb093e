//go:build unix

package released

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/fleet"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// sharesALog is a step of TestBothVersionsShareAStore. It finds the store empty, and leaves it so.
func (p pair) sharesALog(t *testing.T) {
	ctx, topic := t.Context(), metastore.Topic{Name: "log", PartitionCount: 1}
	span := func(base, end int64) metastore.SegmentInfo {
		return metastore.SegmentInfo{Topic: topic.Name, BaseOffset: base, EndOffset: end, Key: awkward, CreatedAt: written}
	}
	requireLog := func(start int64, want ...metastore.SegmentInfo) {
		t.Helper()
		data := p.agreed(t).Data
		require.Equal(t, want, data.Segments)
		p.requireBounds(t, data, start)
		got, err := fleet.Call[int64](ctx, p.today, "StartOffset", topic.Name, 0)
		require.NoError(t, err)
		require.Equal(t, start, got)
	}
	trim := func(by *fleet.Process, before int64, fence metastore.Fence) {
		t.Helper()
		removed, err := by.DeleteSegmentsBefore(ctx, topic.Name, 0, before, fence)
		require.NoError(t, err)
		require.Equal(t, 1, removed)
	}
	_, err := p.first.CreateTopic(ctx, topic)
	require.NoError(t, err)
	require.NoError(t, p.released.RegisterAgent(ctx, metastore.AgentInfo{ID: "leader"}))
	fence := acquire(t, p.released, metastore.LeaseKey{Topic: topic.Name}, "leader").Fence()

	for base := int64(0); base < 40; base += 10 {
		require.NoError(t, p.today.Do(ctx, "AppendSegment", span(base, base+9), fence))
	}
	require.EqualValues(t, 40, p.agreed(t).Partitions[0].HighWatermark)
	require.NoError(t, p.released.AddSegment(ctx, span(40, 49), fence))
	require.NoError(t, p.today.Do(ctx, "ReplaceSegments", []metastore.SegmentInfo{span(10, 19), span(20, 29)}, span(10, 29), fence))
	require.NoError(t, p.today.Do(ctx, "ReplaceSegments", []metastore.SegmentInfo{span(30, 39), span(40, 49)}, span(30, 49), fence))
	trim(p.today, 15, fence)
	requireLog(10, span(10, 29), span(30, 49))

	// The release finds offsets in the merged segments, adds after them and trims them.
	found, err := p.released.FindSegmentForOffset(ctx, topic.Name, 0, 12)
	require.NoError(t, err)
	assert.Equal(t, span(10, 29), found)
	require.ErrorIs(t, p.released.AddSegment(ctx, span(30, 39), fence), metastore.ErrConflict)
	require.NoError(t, p.released.AddSegment(ctx, span(50, 59), fence))
	require.NoError(t, p.released.UpdateHighWatermark(ctx, topic.Name, 0, 60, fence))
	trim(p.released, 35, fence)
	require.NoError(t, p.today.Do(ctx, "AppendSegment", span(60, 69), fence))
	requireLog(10, span(30, 49), span(50, 59), span(60, 69))
	trim(p.today, 50, fence)
	requireLog(50, span(50, 59), span(60, 69))

	// The release refuses an export with a start offset whole, and its own export has all the rest.
	want := testenv.Read(t, p.today.Store)
	require.NoError(t, p.released.DeregisterAgent(ctx, "leader"))
	todays, err := fleet.Call[[]byte](ctx, p.today, "Export")
	require.NoError(t, err)
	releases, err := fleet.Call[[]byte](ctx, p.released, "Export")
	require.NoError(t, err)
	require.NoError(t, p.released.DeleteTopic(ctx, topic.Name))
	require.Error(t, p.released.Do(ctx, "Import", todays))
	require.Empty(t, p.agreed(t).Topics)

	// A topic that the release has made anew has no old start offset.
	require.NoError(t, p.released.Do(ctx, "Import", releases))
	require.Equal(t, want, testenv.Read(t, p.today.Store))
	requireLog(0, span(50, 59), span(60, 69))
	require.NoError(t, p.today.Do(ctx, "Import", todays))
	requireLog(50, span(50, 59), span(60, 69))

	// The release can trim a log to nothing, and the start offset stays where today's left it.
	trim(p.released, 60, metastore.Unfenced)
	trim(p.released, 70, metastore.Unfenced)
	requireLog(50)
	require.NoError(t, p.second.DeleteTopic(ctx, topic.Name))
}
