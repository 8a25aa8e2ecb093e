package dynamodb_test

import (
	"context"
	"testing"

	ddb "github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/metastore/metastore/conformance"
	"github.com/metastore/metastore/internal/testing/suite"
	"github.com/metastore/metastore/internal/testing/testenv/dynamodbenv"
)

// The suite runs through the layer that enforces the limits which an emulator does not. It does not
// restart the emulator, which keeps its data in memory.
func TestConformance(t *testing.T) {
	dynamodbenv.Backend.Server(t)
	var direct string // the running case's store, past that layer, which allows no Scan
	newDSN := func(t *testing.T) string {
		p := newProxy(t)
		direct = p.direct
		return p.dsn
	}
	suite.Run(t, newDSN,
		conformance.WithKeyCount(func(ctx context.Context, _ string) (n int, _ error) {
			client, table := dynamodbenv.Client(t, direct)
			for pages := ddb.NewScanPaginator(client, &ddb.ScanInput{TableName: &table, ConsistentRead: new(true)}); pages.HasMorePages(); {
				page, err := pages.NextPage(ctx)
				if err != nil {
					return 0, err
				}
				n += len(page.Items)
			}
			return n, nil
		}),
		conformance.WithNewerFormat(func(ctx context.Context, _ string) error {
			client, table := dynamodbenv.Client(t, direct)
			_, err := client.PutItem(ctx, &ddb.PutItemInput{TableName: &table, Item: map[string]types.AttributeValue{
				"metastore_pk": &types.AttributeValueMemberS{Value: "format"},
				"metastore_sk": &types.AttributeValueMemberS{Value: "-"},
				"version":      &types.AttributeValueMemberN{Value: "99"},
			}})
			return err
		}))
}
