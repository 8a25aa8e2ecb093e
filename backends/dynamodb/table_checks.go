package dynamodb

import (
	"context"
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

// The attributes that the store writes, beside the two keys.
var (
	numberAttributes = []string{
		"acquired", "base", "baseEpoch", "bytes", "committed", "created", "end", "epoch", "expires", "floor", "heartbeat", "incarnation", "offset", "offsetWrites",
		"partition", "partitions", "records", "retention", "revision", "started", "startOffset", "trimmedBefore", "trimmedVersion", "version", "watermark", "writeID",
	}
	neverEmptyAttributes = []string{"holder", "member", "owner", "token", "topic"}
	maybeEmptyAttributes = []string{"address", "bucket", "config", "group", "id", "key", "metadata", "recent", "zone"}
)

// checkUsable refuses a table on which no store can work.
func (b *backend) checkUsable(table *types.TableDescription) error {
	switch status := table.TableStatus; {
	case table.MultiRegionConsistency == types.MultiRegionConsistencyStrong:
		return fmt.Errorf("%w: table %q has MultiRegionConsistency STRONG, and such a table has no transactions", metastore.ErrIncompatible, b.table)
	case status == types.TableStatusArchiving || status == types.TableStatusArchived:
		return fmt.Errorf("%w: table %q is %s; restore it from its backup", metastore.ErrIncompatible, b.table, status)
	case status == types.TableStatusInaccessibleEncryptionCredentials:
		return driver.Denied(fmt.Errorf("table %q is %s: DynamoDB cannot use its KMS key", b.table, status))
	}
	return nil
}

// checkSafe returns an error for a setting of the table that can refuse some writes or lose items.
func (b *backend) checkSafe(ctx context.Context, table *types.TableDescription) error {
	if len(table.LocalSecondaryIndexes) > 0 {
		return fmt.Errorf("%w: table %q has a local secondary index, which limits a partition's segments to 10 GB", metastore.ErrIncompatible, b.table)
	}
	// Only keys have definitions. DynamoDB refuses an index key of another type, or an empty one.
	for _, definition := range table.AttributeDefinitions {
		name, kind := aws.ToString(definition.AttributeName), definition.AttributeType
		if slices.Contains(maybeEmptyAttributes, name) ||
			slices.Contains(neverEmptyAttributes, name) && kind != types.ScalarAttributeTypeS ||
			slices.Contains(numberAttributes, name) && kind != types.ScalarAttributeTypeN {
			return fmt.Errorf("%w: table %q has an index on the attribute %q, which would refuse values that the store writes", metastore.ErrIncompatible, b.table, name)
		}
	}
	// The permission for this request is optional, so it is tried once and a failure is ignored.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	attempt := &observer{next: b.http, guard: b.skew}
	if out, err := b.client.DescribeTimeToLive(ctx, &ddb.DescribeTimeToLiveInput{TableName: &b.table}, attempt.configure); err == nil && out.TimeToLiveDescription != nil {
		name, status := aws.ToString(out.TimeToLiveDescription.AttributeName), out.TimeToLiveDescription.TimeToLiveStatus
		if (status == types.TimeToLiveStatusEnabled || status == types.TimeToLiveStatusEnabling) && slices.Contains(numberAttributes, name) {
			return fmt.Errorf("%w: table %q has time-to-live on the attribute %q, so DynamoDB could delete items that hold epochs", metastore.ErrIncompatible, b.table, name)
		}
	}
	return nil
}

// warnOfReplicas only warns, because a global table is safe while every process uses one region, and
// the store cannot tell whether they do.
func (b *backend) warnOfReplicas(ctx context.Context, table *types.TableDescription) {
	if len(table.Replicas) > 0 {
		slog.WarnContext(ctx, "metastore: this DynamoDB table is a global table; unless every process uses the same region, a partition can have two owners", "table", b.table)
	}
}
