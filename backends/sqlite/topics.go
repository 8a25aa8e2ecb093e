package sqlite

import (
	"cmp"
	"context"
	"errors"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/rules"
	"github.com/metastore/metastore/backends/internal/sqlstore"
)

// step is how many rows a long deletion removes in one transaction.
const step = 5000

func (b *backend) CreateTopic(ctx context.Context, topic metastore.Topic) (metastore.Topic, error) {
	for {
		var inserted int
		err := b.write(ctx, func(tx *txn) (err error) {
			if _, err := tx.GetTopic(tx.ctx, topic.Name); !errors.Is(err, metastore.ErrNotFound) {
				return cmp.Or(err, rules.ErrTopicExists)
			}
			topic.CreatedAt = rules.OrNow(topic.CreatedAt, tx.Now())
			inserted, err = tx.exec(`
INSERT INTO topics (name, topic_id, partition_count, retention_ns, config, base_epoch, created_at)
VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING`,
				topic.Name, topic.ID, topic.PartitionCount, int64(topic.Retention), sqlstore.JSON(topic.Config), topic.BaseEpoch, topic.CreatedAt.UnixMilli())
			if inserted == 0 {
				return err
			}
			return tx.addPartitions(topic.Name, 0, topic.PartitionCount)
		})
		if err != nil || inserted > 0 {
			return topic, err
		}
		if err := b.sweep(ctx, topic.Name); err != nil { // a deleted topic still has the name
			return topic, err
		}
	}
}

func (tx *txn) addPartitions(topic string, from, count int32) error {
	_, err := tx.exec(`
WITH RECURSIVE ids (id) AS (SELECT $2 WHERE $2 < $3 UNION ALL SELECT id + 1 FROM ids WHERE id + 1 < $3)
INSERT INTO partitions (topic, partition_id) SELECT $1, id FROM ids`, topic, from, count)
	return err
}

func (b *backend) UpdateTopic(ctx context.Context, name string, update metastore.TopicUpdate) (topic metastore.Topic, err error) {
	err = b.write(ctx, func(tx *txn) error {
		old, err := tx.GetTopic(tx.ctx, name)
		if err != nil {
			return err
		}
		if topic, err = rules.UpdateTopic(old, update); err != nil {
			return err
		}
		if _, err := tx.exec(`UPDATE topics SET partition_count = $2, retention_ns = $3, config = $4 WHERE name = $1`,
			name, topic.PartitionCount, int64(topic.Retention), sqlstore.JSON(topic.Config)); err != nil {
			return err
		}
		return tx.addPartitions(name, old.PartitionCount, topic.PartitionCount)
	})
	return topic, err
}

func (b *backend) DeleteTopic(ctx context.Context, name string) error {
	var marked int
	swept := false
	err := b.write(ctx, func(tx *txn) (err error) {
		if marked, err = tx.exec(`UPDATE topics SET deleting = 1 WHERE name = $1 AND NOT deleting`, name); err == nil {
			swept, err = tx.sweepStep(name)
		}
		return err
	})
	if err == nil && !swept {
		err = b.sweep(ctx, name)
	}
	if err == nil && marked == 0 {
		return rules.ErrNoTopic
	}
	return err
}

// sweep removes what is left of a topic that is marked as deleted, if there is one.
func (b *backend) sweep(ctx context.Context, name string) (err error) {
	for swept := false; !swept && err == nil; {
		err = b.write(ctx, func(tx *txn) (err error) {
			swept, err = tx.sweepStep(name)
			return err
		})
	}
	return err
}

var sweeps = []string{
	`DELETE FROM partitions WHERE topic = $1 AND partition_id IN (
	   SELECT partition_id FROM partitions WHERE topic = $1 LIMIT $2)`,
	`DELETE FROM partition_leases WHERE (topic, consumer_group, partition_id) IN (
	   SELECT topic, consumer_group, partition_id FROM partition_leases WHERE topic = $1 LIMIT $2)`,
	`DELETE FROM consumer_offsets WHERE (consumer_group, topic, partition_id) IN (
	   SELECT consumer_group, topic, partition_id FROM consumer_offsets WHERE topic = $1 LIMIT $2)`,
	`DELETE FROM segments WHERE (topic, partition_id, end_offset) IN (
	   SELECT topic, partition_id, end_offset FROM segments WHERE topic = $1 LIMIT $2)`,
}

func (tx *txn) sweepStep(name string) (done bool, err error) {
	deleting, err := sqlstore.One(tx.ctx, tx.Query, sqlstore.Value[bool], nil, `SELECT deleting FROM topics WHERE name = $1`, name)
	if !deleting {
		return true, err
	}
	for _, statement := range sweeps {
		if deleted, err := tx.exec(statement, name, step); err != nil || deleted == step {
			return false, err
		}
	}
	_, err = tx.exec(`DELETE FROM topics WHERE name = $1`, name)
	return true, err
}

func (b *backend) UpdateHighWatermark(ctx context.Context, topic string, partition int32, offset int64, fence metastore.Fence) error {
	return b.write(ctx, func(tx *txn) error {
		_, err := tx.fenced(metastore.LeaseKey{Topic: topic, Partition: partition}, fence,
			`UPDATE partitions SET high_watermark = max(high_watermark, $3) WHERE topic = $1 AND partition_id = $2`, topic, partition, offset)
		return err
	})
}
