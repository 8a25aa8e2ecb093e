//go:build unix

package fleet

import (
	"testing"

	"github.com/metastore/metastore/internal/testing/durable"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// Each runs a parallel subtest on a new store of each durable backend. A fleet is slow, so under
// -short it runs only on SQLite.
func Each(t *testing.T, test func(t *testing.T, dsn string)) {
	for _, b := range durable.Backends {
		t.Run(b.Name, func(t *testing.T) {
			if testing.Short() && b.Name != testenv.SQLite.Name {
				t.Skip("under -short, fleets run only on SQLite")
			}
			t.Parallel()
			test(t, b.DSN(t))
		})
	}
}
