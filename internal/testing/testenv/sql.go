package testenv

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
)

func freshSchema(tb testing.TB, server string) string {
	schema := UniqueName()
	tb.Cleanup(func() { ExecSQL(tb, server, "DROP SCHEMA IF EXISTS "+schema+" CASCADE") })
	u := ParseDSN(tb, server)
	u.RawQuery = strings.Join(append(paramsWithout(u, "schema"), "schema="+schema), "&")
	return u.String()
}

// freshDatabase leaves its database on a server of the matrix's, which is thrown away whole. To drop
// one costs CockroachDB as much as to make it, and holds up the other tests.
func freshDatabase(tb testing.TB, server string) string {
	database := UniqueName()
	if !(Backend{Name: "cockroach"}).Spawns() {
		tb.Cleanup(func() { ExecSQL(tb, server, "DROP DATABASE IF EXISTS "+database+" CASCADE") })
	}
	u := ParseDSN(tb, server)
	u.Scheme, u.Path = "cockroachdb", "/"+database
	return u.String()
}

func paramsWithout(u *url.URL, name string) []string {
	return slices.DeleteFunc(strings.Split(u.RawQuery, "&"), func(pair string) bool {
		return pair == "" || strings.HasPrefix(pair, name+"=")
	})
}

// DriverDSN splits a store's DSN into one that pgx takes, and the schema.
func DriverDSN(tb testing.TB, dsn string) (driverDSN, schema string) {
	u := ParseDSN(tb, dsn)
	schema = u.Query().Get("schema")
	u.Scheme, u.RawQuery = "postgres", strings.Join(paramsWithout(u, "schema"), "&")
	return u.String(), schema
}

// Pool connects to the database of a PostgreSQL or CockroachDB DSN until the test ends. The
// store's tables are on its search path.
func Pool(tb testing.TB, dsn string) *pgxpool.Pool {
	tb.Helper()
	driverDSN, schema := DriverDSN(tb, dsn)
	if schema != "" {
		driverDSN = With(driverDSN, "search_path="+schema)
	}
	pool, err := pgxpool.New(context.Background(), driverDSN)
	require.NoError(tb, err)
	tb.Cleanup(pool.Close)
	return pool
}

// Unyielding begins a transaction whose locks the store must wait for. On CockroachDB it would abort
// or pass one of normal priority.
func Unyielding(dsn string) pgx.TxOptions {
	if strings.HasPrefix(dsn, "cockroach") {
		return pgx.TxOptions{BeginQuery: "BEGIN PRIORITY HIGH"}
	}
	return pgx.TxOptions{}
}

// Value runs a statement that selects one value.
func Value[T any](tb testing.TB, pool *pgxpool.Pool, statement string, args ...any) (v T) {
	tb.Helper()
	require.NoError(tb, pool.QueryRow(tb.Context(), statement, args...).Scan(&v))
	return v
}

// ExecSQL runs statements in the database of a DSN, outside the store's schema.
func ExecSQL(tb testing.TB, dsn, statements string) {
	tb.Helper()
	ctx, cancel := CleanupContext()
	defer cancel()
	driverDSN, _ := DriverDSN(tb, dsn)
	conn, err := pgx.Connect(ctx, driverDSN)
	require.NoError(tb, err)
	_, err = conn.Exec(ctx, statements)
	require.NoError(tb, errors.Join(err, conn.Close(ctx)))
}
