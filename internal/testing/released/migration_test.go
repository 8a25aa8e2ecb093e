package released

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/migrations"
)

// newSchemas holds the schema of a new store for each dialect, since making one is slow on CockroachDB.
var newSchemas sync.Map

// requireCurrentSchema checks that a migrated SQL store is like a new one, and has no rows of a topic that is gone.
func requireCurrentSchema(t *testing.T, s saved, dsn string) {
	want, known := newSchemas.Load(s.backend.Name)
	if !known {
		fresh := s.backend.DSN(t)
		require.NoError(t, tryOpen(t, fresh, whileLeasesLast))
		want = connect(t, s.backend, fresh).schema()
		newSchemas.Store(s.backend.Name, want)
	}
	db := connect(t, s.backend, dsn)
	require.Equal(t, want, db.schema())
	assert.Equal(t, []string{"1", "2", "3"}, db.lines(`SELECT version FROM metastore_migrations`))
	assert.Equal(t, []string{"3 3"}, db.lines(`SELECT version, oldest FROM metastore_compatibility`))
	assert.Subset(t, []string{"orders", "orders2", "log", "half-deleted"},
		db.lines(`SELECT topic FROM metastore_pins UNION SELECT topic FROM metastore_start_offsets`))
}

// thirdMigration returns the statements that take a SQL store from format 2 to 3.
func thirdMigration(t *testing.T, s saved) []string {
	return statements(t, migrations.FS, s.backend.Name+"/003_*.sql")
}

func TestRacingOpensOfASavedStoreAllSucceed(t *testing.T) {
	each(t, latest, func(t *testing.T, s saved, dsn string) {
		var racers sync.WaitGroup
		for i := range 6 {
			racers.Go(func() {
				store, err := metastore.Open(t.Context(), dsn, whileLeasesLast)
				if assert.NoError(t, err) {
					// The winner's agent must not make the others refuse.
					assert.NoError(t, store.RegisterAgent(t.Context(), metastore.AgentInfo{ID: strconv.Itoa(i)}))
					assert.NoError(t, store.Close())
				}
			})
		}
		racers.Wait()
		store := testenv.Open(t, dsn, whileLeasesLast)
		requireData(t, store, s.additions)
		requireOrders(t, store, s.additions)
	})
}

func TestTheMigrationCanBeAppliedByHand(t *testing.T) {
	each(t, latestSQL, func(t *testing.T, s saved, dsn string) {
		connect(t, s.backend, dsn).exec(thirdMigration(t, s)...)
		requireCurrentSchema(t, s, dsn)
		requireWhole(t, testenv.Open(t, testenv.With(dsn, "migrate=false"), whileLeasesLast), s)
	})
}

func TestAStartOffsetAboveTheWatermarkIsLoweredToIt(t *testing.T) {
	each(t, latest, func(t *testing.T, s saved, dsn string) {
		s.setLogWatermark(t, dsn, 4) // the saved start offset is 10
		bounds, err := testenv.Open(t, dsn, whileLeasesLast).ListBounds(t.Context(), "log")
		require.NoError(t, err)
		require.Len(t, bounds, 1)
		assert.EqualValues(t, 4, bounds[0].HighWatermark)
		assert.EqualValues(t, 4, bounds[0].StartOffset)
	})
}

// A process that lost the race to migrate may run each statement long after the winner has begun to work.
func TestRepeatingTheMigrationOnAStoreInUseChangesNothing(t *testing.T) {
	each(t, []saved{{testenv.Cockroach, "891f608", withStartOffsets}}, func(t *testing.T, s saved, dsn string) {
		requireTheLogGoesOn(t, testenv.Open(t, dsn, whileLeasesLast))
		before := s.dump(t, dsn)
		connect(t, s.backend, dsn).exec(thirdMigration(t, s)...)
		assert.Equal(t, before, s.dump(t, dsn))
	})
}

// CockroachDB applies a file one statement at a time.
func TestAMigrationThatWasKilledIsFinishedByTheNext(t *testing.T) {
	t.Parallel()
	s := saved{testenv.Cockroach, "891f608", withPlacement}
	all := thirdMigration(t, s)
	for done := 1; done < len(all); done++ {
		t.Run(fmt.Sprintf("after %d statements", done), func(t *testing.T) {
			t.Parallel()
			dsn := s.load(t)
			connect(t, s.backend, dsn).exec(all[:done]...)
			require.ErrorContains(t, tryOpen(t, testenv.With(dsn, "migrate=false"), whileLeasesLast), "metastore migrate")
			store := testenv.Open(t, dsn, whileLeasesLast)
			requireCurrentSchema(t, s, dsn)
			requireOrders(t, store, s.additions)
		})
	}
}

func TestAMigrationThatFailsInATransactionChangesNothing(t *testing.T) {
	stores := []saved{{testenv.SQLite, "2a9043b", withNothing}, {testenv.Postgres, "2a9043b", withNothing}}
	each(t, stores, func(t *testing.T, s saved, dsn string) {
		db := connect(t, s.backend, dsn)
		db.exec(`CREATE VIEW metastore_additions AS SELECT 1 AS number`) // the file's DROP TABLE fails on a view
		before := s.dump(t, dsn)
		require.ErrorContains(t, tryOpen(t, dsn, whileLeasesLast), "cannot migrate to format version 3")
		require.Equal(t, before, s.dump(t, dsn))
		db.exec(`DROP VIEW metastore_additions`)
		requireWhole(t, testenv.Open(t, dsn, whileLeasesLast), s)
	})
}

func TestALaterFormatOpensIfItOnlyAdds(t *testing.T) {
	each(t, latestSQL, func(t *testing.T, s saved, dsn string) {
		require.NoError(t, tryOpen(t, dsn, whileLeasesLast))
		db := connect(t, s.backend, dsn)
		db.exec(`INSERT INTO metastore_compatibility VALUES (4, 3)`, `INSERT INTO metastore_migrations VALUES (4)`)
		requireData(t, testenv.Open(t, dsn, whileLeasesLast), s.additions)

		db.exec(`INSERT INTO metastore_compatibility VALUES (5, 4)`, `INSERT INTO metastore_migrations VALUES (5)`)
		err := tryOpen(t, dsn, whileLeasesLast)
		require.ErrorIs(t, err, metastore.ErrIncompatible)
		assert.ErrorContains(t, err, "version 5")
	})
}

func TestALostTableOrIndexIsNamedAndNotMadeAgain(t *testing.T) {
	each(t, latestSQL, func(t *testing.T, s saved, dsn string) {
		running, db := testenv.Open(t, dsn, whileLeasesLast), connect(t, s.backend, dsn)
		requireMissing := func(what string) {
			for _, dsn := range []string{dsn, testenv.With(dsn, "migrate=false")} {
				err := tryOpen(t, dsn, whileLeasesLast)
				require.ErrorIs(t, err, metastore.ErrIncompatible)
				assert.ErrorContains(t, err, what+" is missing; restore a backup")
				assert.ErrorContains(t, err, "migrations/"+db.dialect+"/003_")
			}
		}
		db.exec(`DROP VIEW live_leases`)
		require.NoError(t, tryOpen(t, dsn, whileLeasesLast), "the view is only for people")
		if db.dialect == "postgres" {
			db.exec(`DROP INDEX partition_leases_by_epoch`)
			requireMissing("index partition_leases_by_epoch")
		}
		db.exec(`DROP TABLE metastore_drains`)
		requireMissing("table metastore_drains")
		var err error
		require.Eventually(t, func() bool { // SQLite is unavailable for the moment in which it opens its file again.
			_, err = running.GetPlacement(t.Context(), nil)
			return !errors.Is(err, metastore.ErrUnavailable)
		}, time.Minute, 10*time.Millisecond)
		assert.ErrorIs(t, err, metastore.ErrIncompatible, "a handle that is open does not take it for no drains")
	})
}

// role is a login that is named after its store.
type role struct {
	database
	dsn string
}

func newRole(t *testing.T, s saved, dsn string) role {
	s.backend.MaySpawn(t) // a role belongs to the whole server, so only on one of our own
	db, login := connect(t, s.backend, dsn), testenv.ParseDSN(t, dsn)
	login.User = url.UserPassword(db.namespace, "pw")
	create := `CREATE ROLE %s LOGIN PASSWORD 'pw'; GRANT USAGE ON SCHEMA %[1]s TO %[1]s`
	if db.dialect == "cockroach" {
		db.exec(`CREATE USER ` + db.namespace)
		create = `GRANT SELECT ON DATABASE %s TO %[1]s`
	}
	db.exec(fmt.Sprintf(create, db.namespace))
	return role{db, login.String()}
}

// grant gives privileges on the tables that exist, as the docs do.
func (r role) grant(privileges string) {
	tables := "ALL TABLES IN SCHEMA " + r.namespace
	if r.dialect == "cockroach" {
		tables = "TABLE " + r.namespace + ".*"
	}
	r.exec(fmt.Sprintf("GRANT %s ON %s TO %s", privileges, tables, r.namespace))
}

func (r role) requireDenied(causes ...string) {
	r.t.Helper()
	err := tryOpen(r.t, r.dsn, whileLeasesLast)
	require.ErrorIs(r.t, err, fs.ErrPermission)
	for _, cause := range causes {
		assert.ErrorContains(r.t, err, cause)
	}
}

var onServers = []saved{{testenv.Postgres, "2a9043b", withNothing}, {testenv.Cockroach, "2a9043b", withNothing}}

func TestARoleIsToldEachStepOfAnUpgrade(t *testing.T) {
	const readAndWrite = "SELECT, INSERT, UPDATE, DELETE"
	each(t, onServers, func(t *testing.T, s saved, dsn string) {
		service := newRole(t, s, dsn)
		service.grant(readAndWrite)
		before := s.dump(t, dsn)
		service.requireDenied("run `metastore migrate` as a")
		require.Equal(t, before, s.dump(t, dsn))

		require.NoError(t, tryOpen(t, dsn, whileLeasesLast))
		service.requireDenied("metastore_drains", "metastore_start_offsets", "GRANT "+readAndWrite)
		service.grant("SELECT")
		service.requireDenied("lacks INSERT on", "metastore_pins", "GRANT "+readAndWrite)
		service.grant(readAndWrite)
		requireWhole(t, testenv.Open(t, service.dsn, whileLeasesLast), s)
	})
}

func TestARoleThatOnlyReadsNeedsEveryTable(t *testing.T) {
	each(t, onServers, func(t *testing.T, s saved, dsn string) {
		require.NoError(t, tryOpen(t, dsn, whileLeasesLast))
		reader := newRole(t, s, dsn)
		for _, table := range []string{"metastore_drains", "metastore_migrations"} {
			reader.grant("SELECT")
			require.NoError(t, tryOpen(t, reader.dsn, whileLeasesLast))
			reader.exec(fmt.Sprintf("REVOKE ALL ON TABLE %s FROM %s", table, reader.namespace))
			reader.requireDenied(table, "GRANT SELECT")
		}
	})
}

func TestALongTransactionDelaysTheMigrationAndNotOtherWrites(t *testing.T) {
	each(t, onServers[:1], func(t *testing.T, s saved, dsn string) {
		const write = `UPDATE partition_leases SET epoch = epoch WHERE false`
		db := connect(t, s.backend, dsn)
		long, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = long.Exec(write)
		require.NoError(t, err)

		opened := make(chan error, 1)
		go func() { opened <- tryOpen(t, dsn, whileLeasesLast) }()
		require.Eventually(t, func() bool {
			return slices.Contains(db.lines(`SELECT granted FROM pg_locks WHERE relation = 'partition_leases'::regclass`), "false")
		}, time.Minute, 10*time.Millisecond, "the migration waits to build its index")
		db.exec(write)
		require.NoError(t, long.Rollback())
		require.NoError(t, <-opened)
	})
}
