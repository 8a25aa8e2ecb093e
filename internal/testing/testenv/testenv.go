// Package testenv gives tests new, empty stores on the servers that the environment names. With no
// server named, a test that needs one is skipped: no default address is ever tried.
package testenv

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/servers"
)

// The variables that "make test" sets, besides one per server.
const (
	// SelectedVariable lists the backends to test. Unset, it means all.
	SelectedVariable = "METASTORE_TEST_BACKENDS"
	// SpawnVariable lists the backends whose servers the matrix started, and of which a test may start more.
	SpawnVariable = "METASTORE_TEST_SPAWN"
)

// Backend is one row of the test matrix.
type Backend struct {
	Name string
	// NeedsServer is false for those that run in the process.
	NeedsServer bool
	// Fresh returns the DSN of a new store on a server, and sees to its removal.
	Fresh func(tb testing.TB, server string) string
}

// The rows of the matrix, apart from those in consulenv and dynamodbenv. Those are kept apart
// because go mod tidy follows the tests of what a service imports: anything imported here would
// appear in the go.sum of every service.
var (
	Memory    = Backend{"memory", false, func(testing.TB, string) string { return "memory://" + UniqueName() }}
	SQLite    = Backend{"sqlite", false, func(tb testing.TB, _ string) string { return "sqlite:" + filepath.Join(tb.TempDir(), "meta.db") }}
	Postgres  = Backend{"postgres", true, freshSchema}
	PgBouncer = Backend{"pgbouncer", true, freshSchema}
	Cockroach = Backend{"cockroach", true, freshDatabase}
)

// Variable returns the name of the variable that holds the DSN of the backend's server.
func (b Backend) Variable() string { return "METASTORE_TEST_" + strings.ToUpper(b.Name) }

// Server returns the DSN of the backend's server, or skips the test if there is none.
func (b Backend) Server(tb testing.TB) string {
	tb.Helper()
	if os.Getenv(SelectedVariable) != "" && !b.listedIn(SelectedVariable) {
		tb.Skipf("%s is not in %s", b.Name, SelectedVariable)
	}
	server := strings.TrimSpace(os.Getenv(b.Variable()))
	if b.NeedsServer && server == "" {
		tb.Skipf("no %s server: run make test, or set %s", b.Name, b.Variable())
	}
	return server
}

// DSN names a new, empty store, which is removed when the test ends, or else with its server.
func (b Backend) DSN(tb testing.TB) string {
	tb.Helper()
	return b.Fresh(tb, b.Server(tb))
}

// NewDSN is DSN as conformance.Run takes it.
func (b Backend) NewDSN(t *testing.T) string { return b.DSN(t) }

// DSNOn is DSN on a server that the test started.
func (b Backend) DSNOn(tb testing.TB, server *servers.Server) string { return b.Fresh(tb, server.DSN) }

// MaySpawn skips the test unless it may start servers of this backend, which can mean installing them.
func (b Backend) MaySpawn(tb testing.TB) {
	tb.Helper()
	if !b.Spawns() {
		tb.Skipf("this test starts a %s server of its own: run make test", b.Name)
	}
}

// Spawns reports whether a test may start servers of this backend.
func (b Backend) Spawns() bool { return b.listedIn(SpawnVariable) }

func (b Backend) listedIn(variable string) bool {
	return slices.Contains(strings.Split(os.Getenv(variable), ","), b.Name)
}

// Open opens a store until the test ends.
func Open(tb testing.TB, dsn string, opts ...metastore.Option) *metastore.Store {
	tb.Helper()
	store, err := metastore.Open(tb.Context(), dsn, opts...)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, store.Close()) })
	return store
}

// With adds a parameter to a DSN.
func With(dsn, parameter string) string {
	if strings.Contains(dsn, "?") {
		return dsn + "&" + parameter
	}
	return dsn + "?" + parameter
}

// UniqueName returns a name for a test's schema, database, table or prefix.
func UniqueName() string { return fmt.Sprintf("metastore_test_%016x", rand.Uint64()) }

// ParseDSN parses a DSN, and keeps a malformed one, which may hold a password, out of the test's log.
func ParseDSN(tb testing.TB, dsn string) *url.URL {
	u, err := url.Parse(dsn)
	require.True(tb, err == nil, "the test server's DSN is not a URL")
	return u
}

// CleanupContext outlives the test's own, which ends before its clean-ups run.
func CleanupContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), 2*time.Minute)
}
