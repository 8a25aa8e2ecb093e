package sqlstore

import (
	"context"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
	"github.com/metastore/metastore/migrations"
)

const versionTable = "metastore_migrations"

// Migration is one file of a dialect.
type Migration struct {
	Name, SQL string
	// Creates names its tables, views and unique indexes.
	Creates []string
}

var creation = regexp.MustCompile(`(?m)^CREATE (?:TABLE|VIEW|UNIQUE INDEX) (?:IF NOT EXISTS )?(\w+)`)

// readMigrations returns a folder's files in order; the first is number 1.
func readMigrations(from fs.FS, folder string) ([]Migration, error) {
	files, err := fs.ReadDir(from, folder)
	if err != nil {
		return nil, err
	}
	all := make([]Migration, len(files))
	for i, file := range files {
		text, err := fs.ReadFile(from, folder+"/"+file.Name())
		if err != nil {
			return nil, err
		}
		all[i] = Migration{Name: file.Name(), SQL: string(text)}
		for _, match := range creation.FindAllStringSubmatch(all[i].SQL, -1) {
			all[i].Creates = append(all[i].Creates, match[1])
		}
	}
	return all, nil
}

// Schema says how to inspect a dialect's databases.
type Schema struct {
	Dialect string
	// ListColumns selects "table.column" for every table and view in the store's namespace.
	ListColumns string
	Args        []any
	// Stepwise means that a migration is not atomic, so an unfinished one leaves tables behind.
	Stepwise bool
	// Refused reports whether an error is the database's refusal to be changed, and not an outage.
	Refused func(error) bool
}

// hasTable looks for a table in the result of Schema.ListColumns.
func hasTable(columns []string, table string) bool {
	return slices.ContainsFunc(columns, func(c string) bool { return strings.HasPrefix(c, table+".") })
}

// Pending returns the migrations that a database lacks, changing nothing. A newer format, someone
// else's tables, or a need to migrate that is not allowed is ErrIncompatible.
func (s Schema) Pending(ctx context.Context, query Query, allowed bool) ([]Migration, error) {
	all, err := readMigrations(migrations.FS, s.Dialect)
	if err != nil {
		return nil, err
	}
	// Tables first and the version second, so that a racing migration cannot make its own tables
	// look like someone else's.
	columns, err := Collect(ctx, query, Value[string], s.ListColumns, s.Args...)
	if err != nil {
		return nil, err
	}
	exists := func(table string) bool { return hasTable(columns, table) }
	version, ours := 0, slices.Contains(columns, versionTable+".version")
	if ours {
		if version, err = One(ctx, query, Value[int], nil, `SELECT coalesce(max(version), 0) FROM {schema}`+versionTable); err != nil {
			return nil, err
		}
	}
	if version > len(all) {
		return nil, driver.NewerFormat(version, len(all))
	}
	pending := all[max(version, 0):]
	for _, migration := range pending {
		if i := slices.IndexFunc(migration.Creates, exists); i >= 0 && (!ours || !s.Stepwise) {
			return nil, fmt.Errorf("%w: it has a table %q that metastore did not make", metastore.ErrIncompatible, migration.Creates[i])
		}
	}
	if len(pending) > 0 && !allowed {
		return nil, fmt.Errorf("%w (it lacks %s)", driver.ErrNeedsSetup, pending[0].Name)
	}
	return pending, nil
}
