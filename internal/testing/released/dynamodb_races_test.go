//go:build unix

package released

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/fleet"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/internal/testing/testenv/dynamodbenv"
)

// transactionHook takes the next transaction's actions, and applies those that it chooses, when it chooses.
type transactionHook func(actions []json.RawMessage, apply func([]json.RawMessage) *httptest.ResponseRecorder) *httptest.ResponseRecorder

// hookedDynamoDB returns a DSN on which hook, once set, handles one transaction.
func hookedDynamoDB(t *testing.T, dsn string, hook *atomic.Pointer[transactionHook], beforeQuery func()) string {
	u := testenv.ParseDSN(t, dsn)
	params := u.Query()
	require.NotEmpty(t, params.Get("endpoint"), "this test needs an emulator: give its DSN an endpoint")
	upstream := httputil.NewSingleHostReverseProxy(testenv.ParseDSN(t, params.Get("endpoint")))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var handle *transactionHook
		if _, op, _ := strings.Cut(r.Header.Get("X-Amz-Target"), "."); op == "Query" {
			beforeQuery()
		} else if op == "TransactWriteItems" {
			handle = hook.Swap(nil)
		}
		if handle == nil {
			upstream.ServeHTTP(w, r)
			return
		}
		var in struct{ TransactItems []json.RawMessage }
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&in))
		got := (*handle)(in.TransactItems, func(actions []json.RawMessage) *httptest.ResponseRecorder {
			body, err := json.Marshal(map[string][]json.RawMessage{"TransactItems": actions})
			assert.NoError(t, err)
			part, got := r.Clone(t.Context()), httptest.NewRecorder()
			part.Body, part.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
			upstream.ServeHTTP(got, part)
			return got
		})
		w.WriteHeader(got.Code)
		_, _ = got.Body.WriteTo(w) // the store may have hung up
	}))
	t.Cleanup(server.Close)
	params.Set("endpoint", server.URL)
	u.RawQuery = params.Encode()
	return u.String()
}

func TestReleaseRacesWithReplacementsOnDynamoDB(t *testing.T) {
	t.Parallel()
	var (
		hook    atomic.Pointer[transactionHook]
		onQuery atomic.Pointer[func()]
	)
	ctx, dsn := t.Context(), hookedDynamoDB(t, dynamodbenv.Backend.DSN(t), &hook, func() {
		if act := onQuery.Load(); act != nil {
			(*act)()
		}
	})
	today, released := testenv.Open(t, dsn), fleet.Open(t, fleet.Released, dsn).Store
	segment := func(base, end int64) metastore.SegmentInfo {
		return metastore.SegmentInfo{Topic: "orders", BaseOffset: base, EndOffset: end}
	}
	merge := func(base, middle, end int64) error {
		return today.ReplaceSegments(ctx, []metastore.SegmentInfo{segment(base, middle-1), segment(middle, end)}, segment(base, end), metastore.Unfenced)
	}
	trim := func(s *metastore.Store, before int64) error {
		_, err := s.DeleteSegmentsBefore(ctx, "orders", 0, before, metastore.Unfenced)
		return err
	}
	create := func() {
		_, err := released.CreateTopic(ctx, metastore.Topic{Name: "orders", PartitionCount: 1})
		require.NoError(t, err)
	}
	requireLog := func(start int64, ranges string) {
		t.Helper()
		for _, s := range []*metastore.Store{today, released} {
			segments, err := s.ListSegments(ctx, "orders", 0, 0, 0)
			require.NoError(t, err)
			var got []string
			for _, s := range segments {
				got = append(got, fmt.Sprintf("%d-%d", s.BaseOffset, s.EndOffset))
			}
			require.Equal(t, ranges, strings.Join(got, " "))
		}
		got, err := today.StartOffset(ctx, "orders", 0)
		require.NoError(t, err)
		require.Equal(t, start, got)
	}
	// overtake has a rival act between the next call's reads and its write.
	overtake := func(act func() error) {
		hook.Store(new(transactionHook(func(actions []json.RawMessage, apply func([]json.RawMessage) *httptest.ResponseRecorder) *httptest.ResponseRecorder {
			assert.NoError(t, act())
			return apply(actions)
		})))
	}
	create()
	for base := int64(0); base < 60; base += 10 {
		require.NoError(t, today.AppendSegment(ctx, segment(base, base+9), metastore.Unfenced))
	}
	require.NoError(t, trim(today, 10))

	overtake(func() error { return merge(10, 20, 29) })
	require.NoError(t, trim(released, 20))
	requireLog(10, "10-29 30-39 40-49 50-59")

	overtake(func() error { return trim(released, 30) })
	require.ErrorIs(t, merge(10, 30, 39), metastore.ErrConflict)

	// The replacement has removed 30-39, and reaches the merged segment only before the second query.
	hook.Store(new(transactionHook(func(actions []json.RawMessage, apply func([]json.RawMessage) *httptest.ResponseRecorder) *httptest.ResponseRecorder {
		var queries atomic.Int32
		onQuery.Store(new(func() {
			if queries.Add(1) == 2 {
				assert.Equal(t, http.StatusOK, apply(actions[2:]).Code)
			}
		}))
		return apply(actions[:2])
	})))
	require.NoError(t, merge(30, 40, 49))
	require.ErrorIs(t, released.AddSegment(ctx, segment(32, 33), metastore.Unfenced), metastore.ErrConflict)

	overtake(func() error { return released.AddSegment(ctx, segment(60, 69), metastore.Unfenced) })
	require.NoError(t, merge(30, 50, 59))
	requireLog(10, "30-59 60-69")

	require.NoError(t, released.DeleteTopic(ctx, "orders"))
	var left []map[string]attribute
	require.NoError(t, json.Unmarshal(dumpDynamoDB(t, dsn), &left))
	require.Len(t, left, 2, "the format and the deleted topic's header")
	create()
	requireLog(0, "")
}
