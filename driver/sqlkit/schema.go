package sqlkit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// The tables that record a store's format. Only a migration writes to them.
const (
	// VersionTable has an integer column version, and a row for each migration that has been applied.
	VersionTable = "metastore_migrations"
	// CompatibilityTable has the integer columns version and oldest, which are a [driver.Format]. A store
	// needs it only once a migration leaves older code able to use the store.
	CompatibilityTable = "metastore_compatibility"
)

// Migration takes a store from one format to the next.
type Migration struct {
	// Name is what errors call the migration, such as the path of its file.
	Name string
	// SQL is its statements, each ended by a semicolon at the end of a line. The last inserts the new version
	// into [VersionTable], which the first statement of the first migration creates.
	SQL string
}

// Statements returns the migration's statements, for a server that takes one at a time.
func (m Migration) Statements() []string {
	statements := statementEnd.Split(m.SQL, -1)
	return slices.DeleteFunc(statements, func(statement string) bool { return strings.TrimSpace(statement) == "" })
}

// Tables returns the names of the tables that the migration creates.
func (m Migration) Tables() (names []string) {
	for _, o := range m.creates() {
		if o.kind == "table" {
			names = append(names, o.name)
		}
	}
	return names
}

// Names returns the names of the tables, views and unique indexes that the migration creates.
func (m Migration) Names() (names []string) {
	for _, o := range m.creates() {
		names = append(names, o.name)
	}
	return names
}

var (
	statementEnd = regexp.MustCompile(`(?m);[ \t\r]*$`)
	creation     = regexp.MustCompile("(?i)^[ \t]*CREATE (TABLE|VIEW|UNIQUE INDEX) (IF NOT EXISTS )?[`\"]?(\\w+)")
)

// object is a table, a view or a unique index that a migration creates.
type object struct {
	kind, name  string
	ifNotExists bool
}

func (m Migration) creates() (objects []object) {
	for line := range strings.Lines(m.SQL) {
		if match := creation.FindStringSubmatch(line); match != nil {
			objects = append(objects, object{kind: strings.ToLower(match[1]), name: match[3], ifNotExists: match[2] != ""})
		}
	}
	return objects
}

// Schema is the place of a store's tables, and how to inspect and change it.
type Schema struct {
	Query Query
	// Prefix stands before a table's name in the statements that Schema sends by itself. It is usually "".
	Prefix string
	// ListColumns selects "table.column" for the columns of the tables and views in the place, with the arguments
	// Args. One column of each will do, but for VersionTable. It also selects "name." for each index that a
	// migration makes with CREATE UNIQUE INDEX. It may leave out all but the [Migration.Names] and CompatibilityTable.
	ListColumns string
	Args        []any

	// Migrations are all that there are, in order. The first makes version 1.
	Migrations []Migration
	// Apply runs the pending migrations in order. It may race with itself in another process.
	Apply func(ctx context.Context, pending []Migration) error
	// Stepwise means that Apply is not atomic, as on MySQL, so an unfinished one leaves tables behind. Every
	// statement must then be safe to run again.
	Stepwise bool

	// Oldest is the oldest version of code that may use a store after the last migration, and LiveAgents is as in
	// [driver.Migrator]. Both can be left out until a migration locks out older code.
	Oldest     int
	LiveAgents func(ctx context.Context, stored driver.Format) ([]string, error)
}

// Migrate returns nil once the store is whole, and of a format that this code can use. allowed is false under
// migrate=false, and then nothing is changed. A newer format, somebody else's table under a name that a migration
// needs, and a store that has lost a table are ErrIncompatible.
func (s Schema) Migrate(ctx context.Context, allowed bool) error {
	var columns columnList
	// Tables first and the version second, so that a racing migration cannot make its own tables
	// look like somebody else's.
	read := func(ctx context.Context) (format driver.Format, err error) {
		columns, err = s.listColumns(ctx)
		if err != nil {
			return format, err
		}
		return s.readFormat(ctx, columns)
	}
	migrator := driver.Migrator{
		Current:    driver.Format{Version: len(s.Migrations), Oldest: s.Oldest},
		Read:       read,
		LiveAgents: s.LiveAgents,
		Apply:      s.apply,
	}
	err := migrator.Run(ctx, allowed)
	if err != nil {
		return err
	}
	if _, missing := s.firstMissing(columns); missing == nil {
		return nil
	}
	return s.checkTables(ctx) // The list may be older than a migration.
}

func (s Schema) apply(ctx context.Context, stored driver.Format) error {
	err := s.Apply(ctx, s.Migrations[stored.Version:])
	if err != nil {
		return fmt.Errorf("cannot migrate to format version %d: %w", len(s.Migrations), err)
	}
	return nil
}

// columnList is the result of ListColumns.
type columnList []string

func (s Schema) listColumns(ctx context.Context) (columnList, error) {
	return Collect(ctx, s.Query, Value[string], s.ListColumns, s.Args...)
}

func (l columnList) hasTable(table string) bool {
	return slices.ContainsFunc(l, func(item string) bool { return strings.HasPrefix(item, table+".") })
}

// readFormat also refuses a place where somebody else's table has a name that a migration needs.
func (s Schema) readFormat(ctx context.Context, columns columnList) (format driver.Format, err error) {
	ours := slices.Contains(columns, VersionTable+".version")
	if ours {
		format.Version, err = s.readNumber(ctx, "coalesce(max(version), 0)", VersionTable, "version > 0")
		if err != nil {
			return format, err
		}
	}
	if format.Version > len(s.Migrations) && columns.hasTable(CompatibilityTable) {
		format.Oldest, err = s.readNumber(ctx, "oldest", CompatibilityTable, "version = "+strconv.Itoa(format.Version))
		return format, err
	}
	name := s.foreignTable(columns, ours, s.Migrations[min(format.Version, len(s.Migrations)):])
	if name == "" {
		return format, nil
	}
	err = fmt.Errorf("%w: it has a table %q that metastore did not make", metastore.ErrIncompatible, name)
	if !columns.hasTable(VersionTable) {
		err = s.explainAbsence(ctx, VersionTable,
			fmt.Errorf("%w, or else it is a store that has lost the table %s and must be restored", err, VersionTable))
	}
	return format, err
}

// foreignTable returns a name that a pending migration needs and that is taken, or "".
func (s Schema) foreignTable(columns columnList, ours bool, pending []Migration) string {
	for _, migration := range pending {
		for _, o := range migration.creates() {
			mayExist := ours && (o.ifNotExists || s.Stepwise)
			if columns.hasTable(o.name) && !mayExist {
				return o.name
			}
		}
	}
	return ""
}

// checkTables refuses a store that has lost a table or a unique index. Nothing makes one again unasked,
// since an empty table would pass for a store with no drains, or no epochs.
func (s Schema) checkTables(ctx context.Context) error {
	columns, err := s.listColumns(ctx)
	if err != nil {
		return err
	}
	name, missing := s.firstMissing(columns)
	if missing == nil {
		return nil
	}
	return s.explainAbsence(ctx, name, missing)
}

// firstMissing returns the name of a table or a unique index that is not listed, and an error that says so.
func (s Schema) firstMissing(columns columnList) (name string, missing error) {
	for _, migration := range s.Migrations {
		for _, o := range migration.creates() {
			if o.kind == "view" || columns.hasTable(o.name) { // A view holds no data.
				continue
			}
			return o.name, fmt.Errorf("%w: its %s %s is missing; restore a backup or, if no rows that matter were lost, "+
				"create it with its statement in %s", metastore.ErrIncompatible, o.kind, o.name, migration.Name)
		}
	}
	return "", nil
}

// explainAbsence returns why a table is not listed: missing, unless the role may not read it. CockroachDB
// and MySQL do not list a table on which the role has no privilege.
func (s Schema) explainAbsence(ctx context.Context, table string, missing error) error {
	_, err := s.readNumber(ctx, "1", table, "false")
	if errors.Is(err, fs.ErrPermission) {
		return err
	}
	return missing
}

// readNumber selects one number from a table. It returns 0 if no row meets the condition.
func (s Schema) readNumber(ctx context.Context, expression, table, condition string) (int, error) {
	number, err := One(ctx, s.Query, Value[int], nil, "SELECT "+expression+" FROM "+s.Prefix+table+" WHERE "+condition)
	if errors.Is(err, fs.ErrPermission) {
		return 0, fmt.Errorf("cannot read the table %s: %w", table, err)
	}
	return number, err
}
