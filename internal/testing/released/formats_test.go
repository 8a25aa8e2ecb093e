package released

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore/backends/memory"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
	"github.com/metastore/metastore/internal/testing/testenv/dynamodbenv"
	"github.com/metastore/metastore/migrations"
	"github.com/metastore/metastore/transfer"
)

const whyPinned = `No format version may rise. The released code refuses a store or an export of a higher version, on
Consul even while it runs, so the first upgraded process would lock the others out and rule out a rollback.
Store what is new beside the format, in a form that the released code tolerates: see docs/upgrading.md.`

const selectVersion = "SELECT version FROM metastore_migrations ORDER BY version DESC LIMIT 1"

func TestNoStoreFormatRises(t *testing.T) {
	for _, format := range []struct {
		backend testenv.Backend
		version int
		stored  func(t *testing.T, dsn string) int
	}{
		{testenv.SQLite, 2, sqliteVersion},
		{testenv.Postgres, 2, serverVersion},
		{testenv.Cockroach, 2, serverVersion},
		{dynamodbenv.Backend, 1, dynamoDBVersion},
		{consulenv.Backend, 1, consulVersion},
	} {
		t.Run(format.backend.Name, func(t *testing.T) {
			t.Parallel()
			dsn := format.backend.DSN(t)
			testenv.Fill(t, testenv.Open(t, dsn), "orders")
			assert.Equal(t, format.version, format.stored(t, dsn), whyPinned)
		})
	}
}

func TestTheExportFormatDoesNotRise(t *testing.T) {
	store := memory.New()
	testenv.Sample(t, store)
	var export bytes.Buffer
	_, err := transfer.Export(t.Context(), store, &export, transfer.Options{})
	require.NoError(t, err)
	assert.Equal(t, 1, versionField(t, export.Bytes()), whyPinned)
}

func TestEachDialectHasOnlyTheReleasedMigrations(t *testing.T) {
	sums, err := os.ReadFile("migrations.sha256")
	require.NoError(t, err)
	var released, found []string
	for line := range strings.Lines(string(sums)) {
		released = append(released, strings.Fields(line)[1])
	}
	for _, dialect := range []string{"cockroach", "postgres", "sqlite"} {
		files, err := fs.Glob(migrations.FS, dialect+"/*")
		require.NoError(t, err)
		found = append(found, files...)
	}
	assert.Equal(t, released, found, "Each file in a dialect's folder is a format version. "+whyPinned)
}

func sqliteVersion(t *testing.T, dsn string) (version int) {
	db, err := sql.Open("sqlite", strings.TrimPrefix(dsn, "sqlite:"))
	require.NoError(t, err)
	defer func() { assert.NoError(t, db.Close()) }()
	require.NoError(t, db.QueryRowContext(t.Context(), selectVersion).Scan(&version))
	return version
}

func serverVersion(t *testing.T, dsn string) int {
	return testenv.Value[int](t, testenv.Pool(t, dsn), selectVersion)
}

func dynamoDBVersion(t *testing.T, dsn string) int {
	client, table := dynamodbenv.Client(t, dsn)
	out, err := client.GetItem(t.Context(), &dynamodb.GetItemInput{TableName: &table, ConsistentRead: new(true), Key: map[string]types.AttributeValue{
		"metastore_pk": &types.AttributeValueMemberS{Value: "format"},
		"metastore_sk": &types.AttributeValueMemberS{Value: "-"},
	}})
	require.NoError(t, err)
	number, ok := out.Item["version"].(*types.AttributeValueMemberN)
	require.True(t, ok, "the format item has no version")
	version, err := strconv.Atoi(number.Value)
	require.NoError(t, err)
	return version
}

func consulVersion(t *testing.T, dsn string) int {
	client, prefix := consulenv.Client(t, dsn)
	pairs, _, err := client.KV().List(prefix+"format", &api.QueryOptions{RequireConsistent: true})
	require.NoError(t, err)
	require.Len(t, pairs, 1)
	return versionField(t, pairs[0].Value)
}

// versionField returns the version in the first JSON object of a text.
func versionField(t *testing.T, text []byte) int {
	var header struct{ Version int }
	require.NoError(t, json.NewDecoder(bytes.NewReader(text)).Decode(&header))
	return header.Version
}
