package cli_test

import (
	"database/sql"
	"fmt"
	"io/fs"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/migrations"
)

// sqlStore is a SQL store with a connection beside the library's.
type sqlStore struct {
	t            *testing.T
	dialect, dsn string
	db           *sql.DB
}

// withoutAdditions makes a store by hand, from the format's files alone.
func withoutAdditions(t *testing.T, backend testenv.Backend) sqlStore {
	s := sqlStore{t: t, dialect: backend.Name, dsn: backend.DSN(t)}
	if path, isFile := strings.CutPrefix(s.dsn, "sqlite:"); isFile {
		var err error
		s.db, err = sql.Open("sqlite", path)
		require.NoError(t, err)
	} else {
		kind := map[string]string{"postgres": "SCHEMA ", "cockroach": "DATABASE "}[s.dialect]
		testenv.ExecSQL(t, s.dsn, "CREATE "+kind+s.namespace())
		s.db = stdlib.OpenDBFromPool(testenv.Pool(t, s.dsn))
	}
	t.Cleanup(func() { assert.NoError(t, s.db.Close()) })
	s.exec(s.statements(migrations.FS, s.dialect+"/*.sql")...)
	return s
}

// namespace names the store's schema or database.
func (s sqlStore) namespace() string {
	if s.dialect == "cockroach" {
		return testenv.ParseDSN(s.t, s.dsn).Path[1:]
	}
	_, schema := testenv.DriverDSN(s.t, s.dsn)
	return schema
}

func (s sqlStore) statements(from fs.FS, pattern string) (statements []string) {
	files, err := fs.Glob(from, pattern)
	require.NoError(s.t, err)
	for _, file := range files {
		text, err := fs.ReadFile(from, file)
		require.NoError(s.t, err)
		statements = append(statements, strings.Split(strings.TrimSpace(string(text)), ";\n")...)
	}
	return statements
}

func (s sqlStore) exec(statements ...string) {
	s.t.Helper()
	for _, statement := range statements {
		_, err := s.db.Exec(statement)
		require.NoError(s.t, err, statement)
	}
}

// count is the number of rows in a table, or -1 if it cannot be read.
func (s sqlStore) count(table string) (rows int) {
	if s.db.QueryRow(`SELECT count(*) FROM `+table).Scan(&rows) != nil {
		return -1
	}
	return rows
}

// assertOpensButCannotMigrate checks that a DSN serves as before, while the command gives the cause.
func assertOpensButCannotMigrate(t *testing.T, dsn string, causes ...string) {
	t.Helper()
	store := testenv.Open(t, dsn)
	_, err := store.ListTopics(t.Context())
	assert.NoError(t, err)
	assert.NoError(t, store.Close())
	result := run(t, "migrate", "--dsn", dsn)
	assert.Empty(t, result.out)
	for _, cause := range causes {
		result.fails(t, 1, cause)
	}
}

func TestAdditionsAreAppliedOnceAndCarriedOn(t *testing.T) {
	for _, backend := range []testenv.Backend{testenv.SQLite, testenv.Postgres, testenv.Cockroach} {
		t.Run(backend.Name, func(t *testing.T) {
			s := withoutAdditions(t, backend)
			testenv.Open(t, testenv.With(s.dsn, "migrate=false"))
			require.Equal(t, -1, s.count("metastore_additions"), "migrate=false made a table")

			var racers sync.WaitGroup
			for range 4 {
				racers.Go(func() {
					result := run(t, "migrate", "--dsn", s.dsn)
					assert.Zero(t, result.code, result.errOut)
				})
			}
			racers.Wait()
			additions, err := fs.Glob(migrations.Additions, "additions/"+s.dialect+"/*.sql")
			require.NoError(t, err)
			require.Equal(t, len(additions), s.count("metastore_additions"))
			assert.Equal(t, 2, s.count("metastore_migrations"), "the format's version rose")

			// An addition that was cut short, beside one of a later release.
			s.exec(`INSERT INTO metastore_drains VALUES ('kept')`, `DROP TABLE metastore_pins`, `UPDATE metastore_additions SET number = 99 WHERE number = 2`)
			testenv.Open(t, s.dsn)
			assert.Equal(t, len(additions)+1, s.count("metastore_additions"))
			assert.Equal(t, 0, s.count("metastore_pins"))

			s.exec(`DROP TABLE metastore_notifications`)
			run(t, "migrate", "--dsn", s.dsn).ok(t)
			assert.Equal(t, 0, s.count("metastore_notifications"), "a recorded table that was lost is made again")

			s.exec(s.statements(migrations.Additions, "additions/"+s.dialect+"/*.sql")...)
			assert.Equal(t, 1, s.count("metastore_drains"), "running the files again by hand is harmless")
		})
	}
}

func TestARoleThatCannotApplyTheAdditionsOpensWithoutThem(t *testing.T) {
	const rights = "GRANT SELECT, INSERT, UPDATE, DELETE ON "
	for _, c := range []struct {
		backend       testenv.Backend
		create, grant string
	}{
		{testenv.Postgres, "CREATE ROLE %s LOGIN PASSWORD 'pw'; GRANT USAGE ON SCHEMA %[1]s TO %[1]s", rights + "ALL TABLES IN SCHEMA %s TO %[1]s"},
		{testenv.Cockroach, "CREATE USER %s", rights + "TABLE %s.* TO %[1]s"},
	} {
		t.Run(c.backend.Name, func(t *testing.T) {
			c.backend.MaySpawn(t) // a role belongs to the whole server, so only on one of our own
			s := withoutAdditions(t, c.backend)
			assertOpensButCannotMigrate(t, testenv.With(s.dsn, "default_transaction_read_only=on"), "001_notifications.sql", "read-only")

			role, limited := s.namespace(), testenv.ParseDSN(t, s.dsn)
			limited.User = url.UserPassword(role, "pw")
			s.exec(fmt.Sprintf(c.create, role), fmt.Sprintf(c.grant, role))
			if s.dialect == "cockroach" {
				s.exec(fmt.Sprintf("GRANT SELECT ON DATABASE %s TO %[1]s", role))
			}
			assertOpensButCannotMigrate(t, limited.String(), "001_notifications.sql", "permission denied")
			require.Equal(t, -1, s.count("metastore_additions"))

			run(t, "migrate", "--dsn", s.dsn).ok(t)
			s.exec("REVOKE ALL ON TABLE metastore_additions FROM " + role) // CockroachDB passes on the database's grant
			assertOpensButCannotMigrate(t, limited.String(), "addition", "permission denied")

			s.exec(fmt.Sprintf(c.grant, role))
			run(t, "migrate", "--dsn", limited.String()).ok(t)
		})
	}
}
