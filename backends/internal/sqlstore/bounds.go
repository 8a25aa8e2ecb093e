package sqlstore

import (
	"context"
	"errors"
	"io/fs"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

const (
	firstSegment = `coalesce((SELECT s.base_offset FROM {schema}segments s
          WHERE s.topic = p.topic AND s.partition_id = p.partition_id ORDER BY s.end_offset LIMIT 1), -1)`
	noFirstSegment = `-1`
)

// partitionID names a partition by its topic's ID, so that a start offset cannot outlive its topic.
type partitionID struct {
	topic, topicID string
	partition      int32
}

// ListBounds implements metastore.BoundsLister.
func (r Reader) ListBounds(ctx context.Context, topic string) ([]metastore.Bounds, error) {
	return r.Bounds(ctx, topic, true)
}

// Bounds is ListBounds in two statements, and finds the first segments only if asked to.
func (r Reader) Bounds(ctx context.Context, topic string, firstSegments bool) ([]metastore.Bounds, error) {
	starts, err := r.startOffsets(ctx, topic)
	if err != nil {
		return nil, err
	}
	var where conditions
	where.equalUnlessEmpty("p.topic", topic)
	scan := func(rows Rows) (b metastore.Bounds, err error) {
		var topicID string
		var first int64
		err = rows.Scan(&b.Topic, &topicID, &b.Partition, &b.HighWatermark, &first)
		b.StartOffset, b.FirstSegment, b.HasSegments = starts[partitionID{b.Topic, topicID, b.Partition}], max(first, 0), first >= 0
		return b, err
	}
	list := func(first string) ([]metastore.Bounds, error) {
		return Collect(ctx, r.Query, scan, `
SELECT p.topic, t.topic_id, p.partition_id, p.high_watermark, `+first+`
FROM {schema}partitions p JOIN {schema}topics t ON t.name = p.topic
WHERE NOT t.deleting`+where.text+`
ORDER BY p.topic, p.partition_id`, where.args...)
	}
	var bounds []metastore.Bounds
	if firstSegments {
		bounds, err = list(firstSegment)
	}
	if !firstSegments || errors.Is(err, fs.ErrPermission) { // A role that only monitors may have no grant on the segments.
		bounds, err = list(noFirstSegment)
	}
	if err == nil && topic != "" && len(bounds) == 0 { // Every topic has at least one partition.
		return nil, driver.ErrNoTopic
	}
	return bounds, err
}

// startOffsets returns none if the store lacks their table, or the role a grant on it.
func (r Reader) startOffsets(ctx context.Context, topic string) (map[partitionID]int64, error) {
	var where conditions
	where.equalUnlessEmpty("topic", topic)
	starts := map[partitionID]int64{}
	_, err := Collect(ctx, r.Query, func(rows Rows) (start int64, err error) {
		var id partitionID
		err = rows.Scan(&id.topic, &id.topicID, &id.partition, &start)
		starts[id] = start
		return start, err
	}, `SELECT topic, topic_id, partition_id, start_offset FROM {schema}metastore_start_offsets WHERE start_offset > 0`+where.text, where.args...)
	if errors.Is(err, metastore.ErrIncompatible) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	}
	return starts, err
}
