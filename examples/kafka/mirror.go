package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/metastore/metastore"
)

// mirror keeps the store's copy of each topic up to date: the coordinator needs the partition count,
// and lag is the watermark less the committed offset. Every instance does this. That is safe
// without a fence, since counts and watermarks only rise.
func (c consumer) mirror(ctx context.Context, admin *kadm.Client) {
	for ctx.Err() == nil {
		for _, topic := range c.config.Topics {
			if err := c.mirrorTopic(ctx, admin, topic); err != nil && ctx.Err() == nil {
				slog.Warn("copying a topic from Kafka failed", "topic", topic, "error", err)
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(c.config.PollInterval):
		}
	}
}

func (c consumer) mirrorTopic(ctx context.Context, admin *kadm.Client, topic string) error {
	listed, err := admin.ListEndOffsets(ctx, topic)
	if err = cmp.Or(err, listed.Error()); err != nil {
		return err
	}
	ends, count := listed[topic], int32(len(listed[topic]))
	partitions, err := c.store.ListPartitions(ctx, topic)
	if errors.Is(err, metastore.ErrNotFound) {
		_, err = c.store.CreateTopic(ctx, metastore.Topic{Name: topic, PartitionCount: count})
	} else if err == nil && len(partitions) < len(ends) {
		_, err = c.store.UpdateTopic(ctx, topic, metastore.TopicUpdate{PartitionCount: &count})
	}
	if err != nil && !errors.Is(err, metastore.ErrAlreadyExists) {
		return err
	}
	for _, p := range partitions { // new ones follow in the next round
		if end := ends[p.ID].Offset; end > p.HighWatermark {
			if err := c.store.UpdateHighWatermark(ctx, topic, p.ID, end, metastore.Unfenced); err != nil {
				return err
			}
		}
	}
	return nil
}
