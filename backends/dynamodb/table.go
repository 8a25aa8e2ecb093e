package dynamodb

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ddb "github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

const formatVersion = 1

// tableWait paces the wait for a new table. The SDK's waiter would first sleep for 20 s.
var tableWait = driver.RetryPolicy{First: 50 * time.Millisecond, Max: time.Second, Budget: 5 * time.Minute}

// prepare leaves a usable table of the current format. Many processes may run it at once, and
// each takes up where a killed one stopped.
//
// misnamed, if not nil, says why the table's name is probably a mistake. Such a table is used if it
// holds a store, but is not created.
func (b *backend) prepare(ctx context.Context, migrate bool, misnamed error) error {
	created := false
	return tableWait.Do(ctx, func() error {
		out, err := send(ctx, b, reading, &ddb.DescribeTableInput{TableName: &b.table}, b.client.DescribeTable)
		switch {
		case err == nil && out.Table == nil:
			return fmt.Errorf("%w: the endpoint does not answer as DynamoDB does", metastore.ErrIncompatible)
		case err == nil:
			return b.adopt(ctx, out.Table, migrate, misnamed)
		case classify(err) != noTable:
			return err
		case misnamed != nil:
			return misnamed
		case !migrate:
			return driver.ErrNeedsSetup
		case !created: // DescribeTable can miss a new table for a while
			if err := b.createTable(ctx); err != nil {
				return err
			}
			created = true
		}
		return driver.Again(fmt.Errorf("table %q is being created", b.table))
	})
}

func (b *backend) createTable(ctx context.Context) error {
	in := &ddb.CreateTableInput{
		TableName: &b.table, BillingMode: types.BillingModePayPerRequest,
		KeySchema: []types.KeySchemaElement{
			{AttributeName: new(hashKey), KeyType: types.KeyTypeHash},
			{AttributeName: new(rangeKey), KeyType: types.KeyTypeRange},
		},
		AttributeDefinitions: []types.AttributeDefinition{
			{AttributeName: new(hashKey), AttributeType: types.ScalarAttributeTypeS},
			{AttributeName: new(rangeKey), AttributeType: types.ScalarAttributeTypeS},
		},
	}
	_, err := send(ctx, b, writing, in, func(ctx context.Context, in *ddb.CreateTableInput, opts ...func(*ddb.Options)) (*ddb.CreateTableOutput, error) {
		out, err := b.client.CreateTable(ctx, in, opts...)
		if errorCode(err) == "ResourceInUseException" {
			return out, nil // another process, or an earlier try, made it
		}
		return out, err
	})
	return err
}

// adopt checks a table that exists, and marks an empty one with the format.
func (b *backend) adopt(ctx context.Context, table *types.TableDescription, migrate bool, misnamed error) error {
	switch status := table.TableStatus; {
	case status == types.TableStatusDeleting:
		return fmt.Errorf("%w: table %q is being deleted", metastore.ErrUnavailable, b.table)
	case status == types.TableStatusCreating:
		return driver.Again(fmt.Errorf("table %q is being created", b.table))
	case !hasKey(table, hashKey, types.KeyTypeHash) || !hasKey(table, rangeKey, types.KeyTypeRange):
		return fmt.Errorf("%w: table %q is not this library's: its keys are not the strings %s and %s", metastore.ErrIncompatible, b.table, hashKey, rangeKey)
	}
	if err := b.checkUsable(table); err != nil {
		return err
	}
	format, err := b.get(ctx, formatKey)
	switch version := format.number("version"); {
	case err != nil && classify(err) == noTable:
		return driver.Again(fmt.Errorf("table %q is not ready", b.table))
	case err != nil:
		return err
	case version == formatVersion:
		// Other processes may be running on this store, so it must keep opening.
		if risk := errors.Join(misnamed, b.checkSafe(ctx, table)); risk != nil {
			slog.WarnContext(ctx, "metastore: using the store in this DynamoDB table despite a problem", "table", b.table, "problem", risk)
		}
		b.warnOfReplicas(ctx, table)
		return nil
	case version > formatVersion:
		return driver.NewerFormat(int(version), formatVersion)
	// The count was taken before the read, and the format is the first item that a store gets.
	case format != nil || aws.ToInt64(table.ItemCount) > 0:
		return fmt.Errorf("%w: table %q holds items that are not this library's", metastore.ErrIncompatible, b.table)
	case !migrate:
		return driver.ErrNeedsSetup
	}
	if err := b.checkSafe(ctx, table); err != nil {
		return err
	}
	b.warnOfReplicas(ctx, table)
	marked, err := b.update(ctx, change{key: formatKey, update: "SET #version = if_not_exists(#version, :version)", values: item{"version": number(formatVersion)}})
	if version := marked.number("version"); version > formatVersion {
		return driver.NewerFormat(int(version), formatVersion)
	}
	return err
}

func hasKey(table *types.TableDescription, name string, role types.KeyType) bool {
	return slices.ContainsFunc(table.KeySchema, func(k types.KeySchemaElement) bool {
		return aws.ToString(k.AttributeName) == name && k.KeyType == role
	}) && slices.ContainsFunc(table.AttributeDefinitions, func(a types.AttributeDefinition) bool {
		return aws.ToString(a.AttributeName) == name && a.AttributeType == types.ScalarAttributeTypeS
	})
}
