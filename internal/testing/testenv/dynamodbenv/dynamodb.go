// Package dynamodbenv is testenv for DynamoDB.
package dynamodbenv

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore/internal/testing/servers"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// Backend is DynamoDB's row of the matrix.
var Backend = testenv.Backend{Name: "dynamodb", NeedsServer: true, Fresh: freshTable}

// Someone who names an emulator and no credentials would send the SDK to the metadata address.
func init() {
	if os.Getenv("AWS_ACCESS_KEY_ID") != "" || os.Getenv("AWS_PROFILE") != "" {
		_ = os.Setenv("AWS_EC2_METADATA_DISABLED", cmp.Or(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true")) // the name is valid
		return
	}
	for _, pair := range servers.AWSEnv {
		name, value, _ := strings.Cut(pair, "=")
		_ = os.Setenv(name, value)
	}
}

func freshTable(tb testing.TB, server string) string {
	u := testenv.ParseDSN(tb, server)
	require.Equal(tb, "dynamodb", u.Scheme, "the test server's DSN looks like dynamodb://any?region=…&endpoint=…")
	u.Host = testenv.UniqueName()
	tb.Cleanup(func() {
		ctx, cancel := testenv.CleanupContext()
		defer cancel()
		client, table := Client(tb, u.String())
		_, err := client.DeleteTable(ctx, &dynamodb.DeleteTableInput{TableName: &table})
		if _, neverMade := errors.AsType[*types.ResourceNotFoundException](err); !neverMade {
			require.NoError(tb, err)
		}
	})
	return u.String()
}

// Client returns a client of a DSN's server that keeps no idle connection, and the table.
func Client(tb testing.TB, dsn string) (client *dynamodb.Client, table string) {
	u := testenv.ParseDSN(tb, dsn)
	cfg, err := config.LoadDefaultConfig(context.Background(), config.WithRegion(u.Query().Get("region")))
	require.NoError(tb, err)
	if endpoint := u.Query().Get("endpoint"); endpoint != "" {
		cfg.BaseEndpoint = &endpoint
	}
	cfg.HTTPClient = &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}
	return dynamodb.NewFromConfig(cfg), u.Host
}
