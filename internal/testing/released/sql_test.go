package released

import (
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/migrations"
)

func dumpSQLite(t *testing.T, dsn string) []byte {
	file, err := os.ReadFile(strings.TrimPrefix(dsn, "sqlite:"))
	require.NoError(t, err)
	return file
}

func loadSQLite(t *testing.T, dsn string, dump []byte) {
	require.NoError(t, os.WriteFile(strings.TrimPrefix(dsn, "sqlite:"), dump, 0o644))
}

// dumpSQL writes the migrations as they are now, and an INSERT for each row.
func dumpSQL(dialect string) func(*testing.T, string) []byte {
	return func(t *testing.T, dsn string) (dump []byte) {
		files, err := fs.Glob(migrations.FS, dialect+"/*.sql")
		require.NoError(t, err)
		for _, file := range files {
			text, err := migrations.FS.ReadFile(file)
			require.NoError(t, err)
			dump = append(dump, regexp.MustCompile(`(?m)\s*--.*$`).ReplaceAll(text, nil)...)
		}
		pool := testenv.Pool(t, dsn)
		for _, table := range []string{"topics", "partitions", "segments", "consumer_offsets", "agents", "partition_leases"} {
			rows, err := pool.Query(t.Context(), "SELECT * FROM "+table, pgx.QueryResultFormats{pgx.TextFormatCode})
			require.NoError(t, err)
			for rows.Next() {
				var values []string
				for _, value := range rows.RawValues() {
					values = append(values, literal(value))
				}
				dump = fmt.Appendf(dump, "INSERT INTO %s VALUES (%s);\n", table, strings.Join(values, ", "))
			}
			require.NoError(t, rows.Err())
		}
		return dump
	}
}

func literal(value []byte) string {
	if value == nil {
		return "NULL"
	}
	return "E'" + strings.ReplaceAll(strings.TrimSuffix(strconv.Quote(string(value))[1:], `"`), "'", `\'`) + "'"
}

func loadSQL(t *testing.T, dsn string, dump []byte) {
	driverDSN, schema := testenv.DriverDSN(t, dsn)
	if schema != "" {
		testenv.ExecSQL(t, dsn, "CREATE SCHEMA "+schema)
	} else {
		config, err := pgx.ParseConfig(driverDSN)
		require.NoError(t, err)
		testenv.ExecSQL(t, dsn, "CREATE DATABASE "+config.Database)
	}
	pool := testenv.Pool(t, dsn)
	for statement := range strings.SplitSeq(strings.TrimSpace(string(dump)), ";\n") {
		_, err := pool.Exec(t.Context(), statement)
		require.NoError(t, err, statement)
	}
}
