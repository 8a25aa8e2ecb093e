package cockroach

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"

	"github.com/jackc/pgx/v5"

	"github.com/metastore/metastore/backends/internal/pgstore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

// cloudDatabase matches CockroachDB Cloud's "cluster-name.database".
var cloudDatabase = regexp.MustCompile(`^([a-z0-9]+(?:-[a-z0-9]+)+)\.([^.]+)$`)

// checkPlace returns the database that a connection's sessions are in, or "" if it names none. That
// is not always the name in the DSN: CockroachDB Cloud's proxy takes the cluster's name off it.
//
// Settings that seem to mean another place than the one they name are refused, unless that place is
// in use. Then it stays in use, because opening another would give each partition a second owner.
func checkPlace(ctx context.Context, b *pgstore.Backend, config *pgx.ConnConfig) (string, error) {
	if config.Database == "" {
		return "", nil
	}
	database, err := sqlstore.One(ctx, b.Query, sqlstore.Value[string], nil, `SELECT current_setting('database')`)
	if err != nil {
		return "", err
	}
	cloud, schema := cloudDatabase.FindStringSubmatch(database), pgstore.FirstOnSearchPath(config.RuntimeParams)
	otherSchema := schema != "" && schema != "public"
	if cloud == nil && !otherSchema {
		return database, nil
	}
	exists, err := sqlstore.One(ctx, b.Query, sqlstore.Value[bool], nil, `SELECT true FROM [SHOW DATABASES] WHERE database_name = $1`, database)
	if err != nil {
		return "", err
	}
	if cloud != nil {
		if !exists {
			return "", driver.InvalidDSN(fmt.Sprintf("names the database %q, but only CockroachDB Cloud's proxy reads %q as a cluster's name, "+
				"and this server did not; write %q, or create the database if that is its name", database, cloud[1], "/"+cloud[2]))
		}
		slog.WarnContext(ctx, "metastore: the server took the cluster's name as part of the database's, and that database is used", "database", database)
	}
	if otherSchema {
		return database, checkSearchPath(ctx, b, schema, exists)
	}
	return database, nil
}

// checkSearchPath refuses to make a store while another schema than public is first on the path.
func checkSearchPath(ctx context.Context, b *pgstore.Backend, schema string, databaseExists bool) (err error) {
	var storeExists bool
	if databaseExists {
		storeExists, err = sqlstore.One(ctx, b.Query, sqlstore.Value[bool], nil, `
SELECT true FROM information_schema.tables
WHERE table_catalog = current_database() AND table_schema = 'public' AND table_name = 'metastore_migrations'`)
	}
	switch {
	case err != nil:
		return err
	case !storeExists:
		return driver.InvalidDSN(fmt.Sprintf("puts %q first on the search_path, but the store's tables are always in public; "+
			"remove search_path, and give the store a database of its own", schema))
	}
	slog.WarnContext(ctx, "metastore: search_path does not choose the store's schema, so the existing store in public is used", "search_path", schema)
	return nil
}
