// Package all registers every built-in backend. Import it for its effect where the DSN may name
// any of them; import a single backend to link less code.
package all

import (
	// Each registers its schemes.
	_ "github.com/metastore/metastore/backends/cockroach"
	_ "github.com/metastore/metastore/backends/consul"
	_ "github.com/metastore/metastore/backends/dynamodb"
	_ "github.com/metastore/metastore/backends/memory"
	_ "github.com/metastore/metastore/backends/postgres"
	_ "github.com/metastore/metastore/backends/sqlite"
)
