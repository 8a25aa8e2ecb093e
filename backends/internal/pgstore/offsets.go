package pgstore

import (
	"context"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

var commitOffset = guard(6, `
INSERT INTO {schema}consumer_offsets (topic, consumer_group, partition_id, committed_offset, metadata, committed_at)
SELECT $1::text, $2::text, $3::int4, $5::int8, $6::text, coalesce($4::int8, {write_time}) WHERE {guard}
ON CONFLICT (consumer_group, topic, partition_id) DO UPDATE
SET committed_offset = excluded.committed_offset, metadata = excluded.metadata, committed_at = excluded.committed_at
RETURNING partition_id`)

// CommitOffset implements metastore.MetadataStore.
func (b *Backend) CommitOffset(ctx context.Context, o metastore.ConsumerOffset, fence metastore.Fence) error {
	return b.commit(ctx, write{driver.OffsetKey(o), fence, o.Offset, o.Metadata})
}

// DeleteConsumerGroup implements metastore.MetadataStore.
func (b *Backend) DeleteConsumerGroup(ctx context.Context, group string) error {
	for {
		found, err := sqlstore.One(ctx, b.run, sqlstore.Value[int], nil, b.dialect.DeleteGroup, group, b.dialect.Step)
		if err != nil || found < b.dialect.Step {
			return err
		}
	}
}
