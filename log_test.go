package metastore_test

import (
	"context"
	"errors"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/memory"
)

func span(base, end int64) metastore.SegmentInfo {
	return metastore.SegmentInfo{Topic: "log", BaseOffset: base, EndOffset: end}
}

func newLog(t *testing.T, partitions int32) *metastore.Store {
	store := memory.New()
	_, err := store.CreateTopic(t.Context(), metastore.Topic{Name: "log", PartitionCount: partitions})
	require.NoError(t, err)
	return store
}

func TestABadReplaceNamesItsCauseAndReachesNoBackend(t *testing.T) {
	store := metastore.New(&stub{})
	many := make([]metastore.SegmentInfo, 33)
	for i := range many {
		many[i] = span(int64(i), int64(i))
	}
	elsewhere := span(5, 9)
	elsewhere.Partition = 1
	for cause, old := range map[string][]metastore.SegmentInfo{
		"1 to 32 segments, not 0":                  nil,
		"1 to 32 segments, not 33":                 many,
		"old[0] ends at 3 and old[1] starts at 5":  {span(0, 3), span(5, 9)},
		"old[0] ends at 5 and old[1] starts at 5":  {span(0, 5), span(5, 9)},
		"old[0] ends at 9 and old[1] starts at 0":  {span(5, 9), span(0, 4)},
		"old[1] is in":                             {span(0, 4), elsewhere},
		"the old segments' offsets 0-8, not 0-9":   {span(0, 8)},
		"the old segments' offsets 1-9, not 0-9":   {span(1, 9)},
		"at least BaseOffset 5, not 4 (at old[1])": {span(0, 4), span(5, 4), span(5, 9)},
	} {
		err := store.ReplaceSegments(t.Context(), old, span(0, 9), metastore.Unfenced)
		assert.ErrorIs(t, err, metastore.ErrInvalid, cause)
		assert.ErrorContains(t, err, cause)
	}
	assert.ErrorIs(t, store.AppendSegment(t.Context(), span(0, math.MaxInt64), metastore.Unfenced), metastore.ErrInvalid)
}

func TestTheLogsWritesHaveNoFallback(t *testing.T) {
	store, ctx := metastore.New(metastore.New(&stub{})), t.Context()
	_, err := store.StartOffset(ctx, "log", 0)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorIs(t, store.AppendSegment(ctx, span(0, 9), metastore.Unfenced), errors.ErrUnsupported)
	assert.ErrorIs(t, store.ReplaceSegments(ctx, []metastore.SegmentInfo{span(0, 9)}, span(0, 9), metastore.Unfenced), errors.ErrUnsupported)
}

// listing is a backend with only the 21 methods, which calls a function before each ListSegments.
type listing struct {
	metastore.MetadataStore
	before func(limit int)
}

func (l listing) ListSegments(ctx context.Context, topic string, partition int32, from int64, limit int) ([]metastore.SegmentInfo, error) {
	l.before(limit)
	return l.MetadataStore.ListSegments(ctx, topic, partition, from, limit)
}

func TestFindSegmentForTimeAgreesWithAScanInFewReads(t *testing.T) {
	epoch := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for seed := range uint64(60) {
		random, backend, ctx := rand.New(rand.NewPCG(seed, 0)), newLog(t, 1), t.Context()
		count, sparse := random.IntN(1<<random.IntN(13)), seed%2 == 1
		var all []metastore.SegmentInfo
		next, created := random.Int64N(1<<random.IntN(60)), epoch
		for i := range count {
			if sparse && random.IntN(20) == 0 {
				next += random.Int64N(1 << random.IntN(50))
			}
			segment := span(next, next+50+random.Int64N(50))
			if seed%4 == 1 && i == count-1 {
				segment.EndOffset = math.MaxInt64
			}
			created = created.Add(time.Duration(random.IntN(3)) * time.Millisecond)
			segment.CreatedAt, next = created, segment.EndOffset+1
			require.NoError(t, backend.AddSegment(ctx, segment, metastore.Unfenced))
			all = append(all, segment)
		}
		// Gaps and uneven sizes make the bound that of the offsets, not of the count.
		reads, most := 0, 2*bits.Len(uint(count))+1
		if sparse {
			most = 2 * 64
		}
		store := metastore.New(listing{backend, func(limit int) { reads++; require.NotZero(t, limit) }})
		for range 40 {
			at := epoch.Add(time.Duration(random.IntN(count+10)-5) * time.Millisecond)
			reads = 0
			found, err := store.FindSegmentForTime(ctx, "log", 0, at.Add(999*time.Microsecond))
			if i := slices.IndexFunc(all, func(s metastore.SegmentInfo) bool { return !s.CreatedAt.Before(at) }); i < 0 {
				require.ErrorIs(t, err, metastore.ErrNotFound, "seed %d", seed)
			} else {
				require.NoError(t, err, "seed %d", seed)
				require.Equal(t, all[i], found, "seed %d", seed)
			}
			require.LessOrEqual(t, reads, most, "seed %d, with %d segments", seed, count)
		}
	}
}

func TestFindSegmentForTimeFindsItsSegmentWhileTheLogIsTrimmedAndGrows(t *testing.T) {
	for _, sought := range []int64{150, 199, 200} {
		backend, ctx, next := newLog(t, 1), t.Context(), int64(0)
		grow := func(count int) {
			for range count {
				segment := span(next, next)
				segment.CreatedAt, next = time.UnixMilli(next+1), next+1
				require.NoError(t, backend.AppendSegment(ctx, segment, metastore.Unfenced))
			}
		}
		grow(200)
		store := metastore.New(listing{backend, func(int) {
			grow(20)
			_, err := backend.DeleteSegmentsBefore(ctx, "log", 0, min(next-200, 140), metastore.Unfenced)
			require.NoError(t, err)
		}})
		found, err := store.FindSegmentForTime(ctx, "log", 0, time.UnixMilli(sought+1))
		require.NoError(t, err)
		assert.Equal(t, sought, found.BaseOffset)
	}
}
