//go:build unix

package released

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/conformance/proxy"
	"github.com/metastore/metastore/internal/testing/fleet"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
)

// consulPage is how many segments a full page of Consul's index lists.
const consulPage = 256

// sharedLog is a partition on Consul that today's code compacts while the release uses it.
type sharedLog struct {
	t    *testing.T
	want []metastore.SegmentInfo
	// Each version's requests pass a proxy of its own.
	today, released           *metastore.Store
	todayProxy, releasedProxy *proxy.Proxy
}

func newSharedLog(t *testing.T, dsn string) *sharedLog {
	l := &sharedLog{t: t}
	var todayDSN, releasedDSN string
	l.todayProxy, todayDSN = testenv.Proxy(t, dsn)
	l.releasedProxy, releasedDSN = testenv.Proxy(t, dsn)
	l.released = fleet.Open(t, fleet.Released, releasedDSN).Store
	l.today = testenv.Open(t, todayDSN)
	l.create()
	return l
}

func (l *sharedLog) create() {
	_, err := l.released.CreateTopic(l.t.Context(), metastore.Topic{Name: "orders", PartitionCount: 1})
	require.NoError(l.t, err)
	l.want = []metastore.SegmentInfo{}
}

// add has the release add n segments of ten offsets each, from an offset on.
func (l *sharedLog) add(base int64, n int) {
	for ; n > 0; n, base = n-1, base+10 {
		s := metastore.SegmentInfo{Topic: "orders", BaseOffset: base, EndOffset: base + 9, CreatedAt: written}
		assert.NoError(l.t, l.released.AddSegment(l.t.Context(), s, metastore.Unfenced))
		l.want = append(l.want, s)
	}
	slices.SortFunc(l.want, func(a, b metastore.SegmentInfo) int { return int(a.BaseOffset - b.BaseOffset) })
}

func (l *sharedLog) end() int64 { return l.want[len(l.want)-1].EndOffset + 1 }

// replace has today's code merge the segments from place i up to place j.
func (l *sharedLog) replace(i, j int) error {
	old := slices.Clone(l.want[i:j])
	merged := old[len(old)-1]
	merged.BaseOffset, merged.Key = old[0].BaseOffset, merged.Key+"m"
	err := l.today.ReplaceSegments(l.t.Context(), old, merged, metastore.Unfenced)
	if err == nil {
		i = slices.Index(l.want, old[0]) // a racing add may have moved it
		l.want = slices.Replace(l.want, i, i+len(old), merged)
	}
	return err
}

// trim removes the segments that end before the one at place i, as that is now.
func (l *sharedLog) trim(by *metastore.Store, i int) {
	offset := l.want[i].BaseOffset
	deleted, err := by.DeleteSegmentsBefore(l.t.Context(), "orders", 0, offset, metastore.Unfenced)
	assert.NoError(l.t, err)
	before := len(l.want)
	l.want = slices.DeleteFunc(l.want, func(s metastore.SegmentInfo) bool { return s.EndOffset < offset })
	assert.Equal(l.t, before-len(l.want), deleted)
}

// requireAgreed lists through the pages, and also by the segments' own keys.
func (l *sharedLog) requireAgreed() {
	l.t.Helper()
	for _, store := range []*metastore.Store{l.released, l.today} {
		for _, limit := range []int{len(l.want) + 1, 0} {
			got, err := store.ListSegments(l.t.Context(), "orders", 0, 0, limit)
			require.NoError(l.t, err)
			require.Equal(l.t, l.want, got)
		}
	}
}

func (l *sharedLog) requireStart(want int64) {
	l.t.Helper()
	start, err := l.today.StartOffset(l.t.Context(), "orders", 0)
	require.NoError(l.t, err)
	require.Equal(l.t, want, start)
}

// overtake holds up a call's first write at a proxy, after its reads, and runs a rival meanwhile.
func (l *sharedLog) overtake(at *proxy.Proxy, call, rival func()) {
	l.t.Helper()
	var held atomic.Bool
	reached, resume, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	at.Intercept(func(chunk proxy.Chunk) {
		if !chunk.Reply && bytes.Contains(chunk.Data, []byte(`"Verb":"check-index"`)) && !held.Swap(true) {
			close(reached)
			<-resume
		}
	})
	go func() {
		defer close(done)
		call()
	}()
	select {
	case <-reached:
		rival()
		close(resume)
		<-done
	case <-done:
		require.Fail(l.t, "the call made no write")
	}
}

func TestReleaseUsesAConsulPartitionCompactedToOneSegment(t *testing.T) {
	t.Parallel()
	dsn, ctx := consulenv.Backend.DSN(t), t.Context()
	l, random := newSharedLog(t, dsn), rand.New(rand.NewPCG(1, 2))
	l.add(0, 2*consulPage+20)
	l.trim(l.today, 2)
	for round := 0; len(l.want) > 1; round++ {
		n := min(len(l.want), 2+random.IntN(metastore.MaxReplacedSegments-1))
		i := random.IntN(len(l.want) - n + 1)
		require.NoError(t, l.replace(i, i+n))
		if round%4 == 0 {
			l.add(l.end(), 2)
			l.trim(l.released, 1)
			l.requireAgreed()
		}
		found, err := l.released.FindSegmentForOffset(ctx, "orders", 0, l.want[i].BaseOffset)
		require.NoError(t, err)
		require.Equal(t, l.want[i], found)
	}
	client, prefix := consulenv.Client(t, dsn)
	keys := func(folder string) []string {
		keys, _, err := client.KV().Keys(prefix+folder, "", &api.QueryOptions{RequireConsistent: true})
		require.NoError(t, err)
		return keys
	}
	assert.Len(t, keys("pages/"), 3, "the index, the tail and the start offset")

	l.add(l.end(), consulPage) // the release seals a page again
	l.requireAgreed()
	l.trim(l.released, consulPage)
	l.requireAgreed()
	l.requireStart(20)

	require.NoError(t, l.released.DeleteTopic(ctx, "orders"))
	assert.Len(t, keys(""), 2, "the format and the deletions")
	l.create()
	l.requireStart(0)
}

func TestReleaseRacesAReplaceOnConsul(t *testing.T) {
	t.Parallel()
	l := newSharedLog(t, consulenv.Backend.DSN(t))
	replace := func(i, j int) func() { return func() { assert.NoError(t, l.replace(i, j)) } }
	race := func(at *proxy.Proxy, call, rival func()) {
		t.Helper()
		l.overtake(at, call, rival)
		l.requireAgreed()
	}
	l.add(1000, 2*consulPage)

	// The release seals the tail that a replace has read.
	race(l.todayProxy, replace(consulPage-2, consulPage+2), func() { l.add(l.end(), 1) })
	// The release adds to a page, which a replace removes, and the other way round.
	race(l.releasedProxy, func() { l.add(900, 1) }, replace(consulPage-10, consulPage+10))
	race(l.todayProxy, replace(230, 262), func() { l.add(800, 1) })
	// The release trims segments that a replace has merged with one that stays.
	race(l.releasedProxy, func() { l.trim(l.released, 5) }, replace(3, 8))
	// The release removes a whole page, which a replace has joined to the next.
	l.trim(l.released, 200)
	race(l.releasedProxy, func() { l.trim(l.released, 40) }, replace(0, 4))
	// The release adds to the tail, which a replace joins to the page before it.
	l.trim(l.released, len(l.want)-50)
	race(l.releasedProxy, func() { l.add(l.end(), 1) }, replace(2, 6))
	// The release trims one of the segments that a replace has read.
	race(l.todayProxy, func() { assert.ErrorIs(t, l.replace(0, 3), metastore.ErrConflict) }, func() { l.trim(l.released, 1) })

	// The release deletes the topic, and makes it again, under a trim that would record a start offset.
	l.overtake(l.todayProxy, func() {
		_, err := l.today.DeleteSegmentsBefore(t.Context(), "orders", 0, 1e9, metastore.Unfenced)
		assert.ErrorIs(t, err, metastore.ErrNotFound)
	}, func() {
		assert.NoError(t, l.released.DeleteTopic(t.Context(), "orders"))
		l.create()
	})
	l.requireAgreed()
	l.requireStart(0)
}
