package postgres

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"strings"

	"github.com/metastore/metastore/backends/internal/pgstore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

// checkSchemaSpelling refuses other drivers' names for the schema parameter. The server would
// refuse them too, but without advice.
func checkSchemaSpelling(params map[string]string) error {
	for name, value := range params {
		switch strings.ToLower(name) {
		case "currentschema", "current_schema", "schemaname", "schema_name", "searchpath", "search-path", "schema":
			return driver.InvalidDSN(fmt.Sprintf("has the parameter %q, which PostgreSQL does not know; write %s", name, schemaParameter(value)))
		}
	}
	return nil
}

// checkSearchPath judges a DSN that has a search_path and no schema. Such a DSN names the default
// schema, in every release. A store that is there stays in use, because opening another would give
// each partition a second owner. If none is there, the DSN is taken for a mistake.
func checkSearchPath(ctx context.Context, b *pgstore.Backend, meant string) error {
	exists, err := sqlstore.One(ctx, b.Query, sqlstore.Value[bool], nil,
		`SELECT true FROM pg_catalog.pg_tables WHERE schemaname = $1 AND tablename = 'metastore_migrations'`, defaultSchema)
	if err != nil {
		return err
	}
	if !exists {
		return driver.InvalidDSN(fmt.Sprintf("sets search_path, which does not choose the store's schema; add %s, or %s for the default",
			schemaParameter(meant), schemaParameter(defaultSchema)))
	}
	slog.WarnContext(ctx, "metastore: search_path does not choose the store's schema, so the existing store in the default schema is used; "+
		"add "+schemaParameter(defaultSchema)+" to the DSN", "search_path", meant)
	return nil
}

func schemaParameter(schema string) string {
	return "schema=" + strings.ReplaceAll(url.QueryEscape(schema), "+", "%20")
}
