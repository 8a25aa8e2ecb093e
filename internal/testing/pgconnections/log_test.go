package pgconnections

import (
	"fmt"
	"io/fs"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// orderLog is the first partition of the topic "orders".
type orderLog struct {
	*testing.T
	store *metastore.Store
}

// fill creates the topic with the segments 0-19, 20-29 and 30-39, by appending and replacing.
func (l orderLog) fill() {
	segment := func(base, end int64) metastore.SegmentInfo {
		return metastore.SegmentInfo{Topic: "orders", BaseOffset: base, EndOffset: end}
	}
	_, err := l.store.CreateTopic(l.Context(), metastore.Topic{Name: "orders", PartitionCount: 1})
	require.NoError(l, err)
	for base := int64(0); base < 40; base += 10 {
		require.NoError(l, l.store.AppendSegment(l.Context(), segment(base, base+9), metastore.Unfenced))
	}
	require.NoError(l, l.store.ReplaceSegments(l.Context(), []metastore.SegmentInfo{segment(0, 9), segment(10, 19)}, segment(0, 19), metastore.Unfenced))
}

func (l orderLog) trimOne(offset int64) {
	l.Helper()
	deleted, err := l.store.DeleteSegmentsBefore(l.Context(), "orders", 0, offset, metastore.Unfenced)
	require.NoError(l, err)
	assert.Equal(l, 1, deleted)
}

func (l orderLog) assertStart(want int64) {
	l.Helper()
	start, err := l.store.StartOffset(l.Context(), "orders", 0)
	require.NoError(l, err)
	assert.Equal(l, want, start)
}

// checkWithoutStartOffsets expects a handle that cannot use the table of start offsets until cure has run.
func checkWithoutStartOffsets(l orderLog, want error, remedy string, cure func()) {
	l.fill()
	require.NoError(l, l.store.DeleteTopic(l.Context(), "orders"))
	l.fill()
	l.trimOne(20)
	_, err := l.store.StartOffset(l.Context(), "orders", 0)
	require.ErrorIs(l, err, want)
	assert.ErrorContains(l, err, remedy)
	// On old CockroachDB versions, a GRANT waits until the connection that was refused has been used again.
	_, err = l.store.FindSegmentForOffset(l.Context(), "orders", 0, 19)
	require.ErrorIs(l, err, metastore.ErrNotFound)

	cure()
	l.assertStart(0)
	l.trimOne(35)
	l.assertStart(30)
}

func TestTheLogWorksWithoutTheTableOfStartOffsets(t *testing.T) {
	onBoth(t, func(t *testing.T, dsn string) {
		testenv.Open(t, dsn)
		_, err := testenv.Pool(t, dsn).Exec(t.Context(), `DROP TABLE metastore_start_offsets`)
		require.NoError(t, err)
		store := testenv.Open(t, testenv.With(dsn, "migrate=false"))
		checkWithoutStartOffsets(orderLog{t, store}, metastore.ErrIncompatible, "metastore migrate", func() { testenv.Open(t, dsn) })
	})
}

func TestTheLogWorksWithoutAGrantOnStartOffsets(t *testing.T) {
	onBoth(t, func(t *testing.T, dsn string) {
		var limited string
		if isCockroach(t, dsn) {
			testenv.Cockroach.MaySpawn(t) // a user belongs to the whole server
			testenv.Open(t, dsn)
			u := testenv.ParseDSN(t, dsn)
			u.User = url.User(testenv.UniqueName())
			testenv.ExecSQL(t, dsn, `CREATE USER `+u.User.Username())
			testenv.ExecSQL(t, dsn, fmt.Sprintf(`GRANT SELECT ON DATABASE %s TO %s; GRANT SELECT, INSERT, UPDATE, DELETE ON TABLE %[1]s.* TO %[2]s`, u.Path[1:], u.User.Username()))
			limited = u.String()
		} else {
			limited = asNewRole(t, dsn, "ALL", "LOGIN")
			require.NoError(t, testenv.Open(t, dsn).DeleteTopic(t.Context(), "orders"))
		}
		const grant = `GRANT SELECT, INSERT, UPDATE, DELETE ON metastore_start_offsets`
		pool, role := testenv.Pool(t, dsn), testenv.ParseDSN(t, limited).User.Username()
		_, err := pool.Exec(t.Context(), `REVOKE ALL ON TABLE metastore_start_offsets FROM `+role)
		require.NoError(t, err)
		checkWithoutStartOffsets(orderLog{t, testenv.Open(t, limited)}, fs.ErrPermission, grant, func() {
			_, err := pool.Exec(t.Context(), grant+` TO `+role)
			require.NoError(t, err)
		})
	})
}

func TestTheStartOffsetOfAnEarlierTopicNeverShowsAndIsSwept(t *testing.T) {
	onBoth(t, func(t *testing.T, dsn string) {
		l, pool := orderLog{t, testenv.Open(t, dsn)}, testenv.Pool(t, dsn)
		l.fill()
		l.trimOne(20)
		l.trimOne(30)
		for _, table := range []string{"topics", "partitions", "segments"} { // as code that knows no start offsets deletes a topic
			_, err := pool.Exec(t.Context(), `DELETE FROM `+table)
			require.NoError(t, err)
		}
		l.fill()
		l.assertStart(0)
		l.trimOne(20)
		l.assertStart(20)
		require.NoError(t, l.store.DeleteTopic(t.Context(), "orders"))
		assert.Zero(t, testenv.Value[int](t, pool, `SELECT count(*) FROM metastore_start_offsets`))
	})
}
