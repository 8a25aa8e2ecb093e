package metastore_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/memory"
)

func TestOpenForgivesPasting(t *testing.T) {
	for _, dsn := range []string{"memory://", "MEMORY://", "  memory://\r\n", "\ufeffMemory:"} {
		store, err := metastore.Open(t.Context(), dsn)
		require.NoError(t, err, "%q", dsn)
		require.NoError(t, store.Close())
	}
}

func TestOpenNamesTheCause(t *testing.T) {
	for dsn, want := range map[string]string{
		"":                            "is empty",
		"meta.db":                     "has no scheme; for a file write sqlite:PATH",
		"/var/lib/meta.db":            "has no scheme",
		`C:\data\meta.db`:             "has no scheme",
		"host=db password=hunter2:x":  "has no scheme",
		"user=u password=hunter2":     "write postgres://user:password@host",
		`"postgres://u:hunter2@h/db"`: "quotation mark",
		"postgresql://u:hunter2@h/db": `metastore/backends/postgres"`,
		"mysql://u:hunter2@h/db":      `unknown scheme "mysql" (registered schemes: memory`,
		"memory://?colour=hunter2":    `unknown parameter "colour"`,
		"memory://?migrate=hunter2":   `"migrate" must be true or false`,
	} {
		_, err := metastore.Open(t.Context(), dsn)
		require.ErrorIs(t, err, metastore.ErrInvalid, dsn)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestOpenGivesTheSpellingOfAnotherToolsDSN(t *testing.T) {
	for want, dsns := range map[string][]string{
		"write sqlite:PATH": {"sqlite3:x.db", "sqlite3://x.db", "file:x.db?_auth_pass=hunter2", "jdbc:sqlite:x.db", "sqlite+aiosqlite:///x.db"},
		"write postgres://": {
			"pgx5://u:hunter2@h/db", "pgx://u:hunter2@h/db", "postgresql+psycopg://u:hunter2@h/db", "JDBC:PostgreSQL://h/db?password=hunter2",
		},
		"write cockroachdb://": {"crdb://u:hunter2@h/db", "cockroachdb+psycopg://u:hunter2@h/db"},
		"write consul://":      {"consul+https://h/p?token=hunter2"},
		"write dynamodb://":    {"dynamo://table"},
		"unknown scheme":       {"jdbc:hunter2://h/db", "mysql+pymysql://u:hunter2@h/db"},
	} {
		for _, dsn := range dsns {
			_, err := metastore.Open(t.Context(), dsn)
			require.ErrorIs(t, err, metastore.ErrInvalid, dsn)
			assert.ErrorContains(t, err, want)
			assert.NotRegexp(t, "hunter2|import", err.Error())
		}
	}
}

func TestRegisterRefusesASchemeThatIsTaken(t *testing.T) {
	assert.PanicsWithValue(t, "metastore: Register: called twice for scheme memory", func() {
		metastore.Register("Memory", func(context.Context, string, metastore.Options) (metastore.MetadataStore, error) {
			return memory.New(), nil
		})
	})
}
