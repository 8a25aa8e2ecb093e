package pgstore

import (
	"cmp"
	"context"
	"errors"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

const createTopic = `
WITH topic AS (
  INSERT INTO {schema}topics (name, topic_id, partition_count, retention_ns, config, base_epoch, created_at)
  VALUES ($1, $2, $3::int4, $4, $5::text::jsonb, $6, coalesce($7::int8, $8::int8, {write_time}))
  ON CONFLICT (name) DO NOTHING RETURNING name, partition_count, created_at
), added AS (
  INSERT INTO {schema}partitions (topic, partition_id)
  SELECT name, generate_series(0, partition_count - 1) FROM topic RETURNING 1
)
SELECT created_at FROM topic`

// CreateTopic implements metastore.MetadataStore.
func (b *Backend) CreateTopic(ctx context.Context, t metastore.Topic) (metastore.Topic, error) {
	err := driver.Retry(ctx, func() error {
		created, err := sqlstore.One(ctx, b.run, sqlstore.Value[int64], driver.ErrTopicExists, createTopic,
			t.Name, t.ID, t.PartitionCount, int64(t.Retention), sqlstore.JSON(t.Config), t.BaseEpoch, sqlstore.Millis(t.CreatedAt), b.clock())
		if err == nil {
			t.CreatedAt = sqlstore.Time(created)
		}
		if !errors.Is(err, metastore.ErrAlreadyExists) {
			return err
		}
		if _, err := b.GetTopic(ctx, t.Name); !errors.Is(err, metastore.ErrNotFound) {
			return cmp.Or(err, driver.ErrTopicExists)
		}
		return cmp.Or(b.sweep(ctx, t.Name), driver.ErrAgain) // a deleted topic still has the name
	})
	return t, err
}

const updateTopic = `
WITH topic AS (
  UPDATE {schema}topics
  SET partition_count = $4::int4, retention_ns = coalesce($5::int8, retention_ns), config = coalesce($6::text::jsonb, config)
  WHERE name = $1 AND topic_id = $2 AND partition_count = $3::int4 AND NOT deleting
  RETURNING name, topic_id, partition_count, retention_ns, config, base_epoch, created_at
), added AS (
  INSERT INTO {schema}partitions (topic, partition_id)
  SELECT name, generate_series($3::int4, partition_count - 1) FROM topic RETURNING 1
)
SELECT ` + sqlstore.TopicColumns + ` FROM topic`

// UpdateTopic implements metastore.TopicUpdater.
func (b *Backend) UpdateTopic(ctx context.Context, name string, update metastore.TopicUpdate) (topic metastore.Topic, err error) {
	var config *string
	if update.Config != nil {
		config = new(sqlstore.JSON(update.Config))
	}
	err = driver.Retry(ctx, func() error {
		old, err := b.GetTopic(ctx, name)
		if err != nil {
			return err
		}
		if topic, err = driver.UpdateTopic(old, update); err != nil {
			return err
		}
		topic, err = sqlstore.One(ctx, b.run, sqlstore.ScanTopic, driver.ErrAgain, updateTopic,
			name, old.ID, old.PartitionCount, topic.PartitionCount, (*int64)(update.Retention), config)
		return err
	})
	return topic, err
}

// DeleteTopic implements metastore.MetadataStore. The mark hides the whole topic at once.
func (b *Backend) DeleteTopic(ctx context.Context, name string) error {
	marked, err := b.exec(ctx, `UPDATE {schema}topics SET deleting = true WHERE name = $1 AND NOT deleting RETURNING 1`, name)
	if err == nil {
		err = b.sweep(ctx, name)
	}
	if err == nil && !marked {
		return driver.ErrNoTopic
	}
	return err
}

// sweep removes what is left of a topic that is marked as deleted, if there is one.
func (b *Backend) sweep(ctx context.Context, name string) error {
	id, err := sqlstore.One(ctx, b.run, sqlstore.Value[*string], nil, `SELECT topic_id FROM {schema}topics WHERE name = $1 AND deleting`, name)
	if id == nil {
		return err
	}
	for _, statement := range b.dialect.Sweeps {
		for found := 1; found > 0; {
			if found, err = sqlstore.One(ctx, b.run, sqlstore.Value[int], nil, statement, name, *id, b.dialect.Step); err != nil {
				return err
			}
		}
	}
	_, err = b.exec(ctx, `DELETE FROM {schema}topics WHERE name = $1 AND topic_id = $2 AND deleting`, name, *id)
	return err
}

var raiseWatermark = guard(5, `
UPDATE {schema}partitions SET high_watermark = greatest(high_watermark, $5::int8)
WHERE topic = $1 AND partition_id = $3 AND {guard} RETURNING partition_id`)

// UpdateHighWatermark implements metastore.MetadataStore.
func (b *Backend) UpdateHighWatermark(ctx context.Context, topic string, partition int32, offset int64, fence metastore.Fence) error {
	return b.raise(ctx, write{key: metastore.LeaseKey{Topic: topic, Partition: partition}, fence: fence, offset: offset})
}
