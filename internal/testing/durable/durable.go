// Package durable lists the backends that several processes can share, for the tests that go across
// them. It links every driver, so the tests of a package that services import must not use it.
package durable

import (
	"testing"

	_ "github.com/metastore/metastore/backends/all"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
	"github.com/metastore/metastore/internal/testing/testenv/dynamodbenv"
)

// Backends are the rows of the matrix, less memory.
var Backends = []testenv.Backend{
	testenv.SQLite, testenv.Postgres, testenv.PgBouncer, testenv.Cockroach, dynamodbenv.Backend, consulenv.Backend,
}

// Each runs a subtest on a new store of each backend.
func Each(t *testing.T, test func(t *testing.T, dsn string)) {
	for _, b := range Backends {
		t.Run(b.Name, func(t *testing.T) { test(t, b.DSN(t)) })
	}
}
