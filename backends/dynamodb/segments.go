package dynamodb

import (
	"context"
	"errors"
	"slices"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

var errSegmentsMoved = driver.Again(errors.New("the partition's segments keep changing"))

func segmentOf(topic string, partition int32, it item) metastore.SegmentInfo {
	return metastore.SegmentInfo{
		ID: it.text("id"), Topic: topic, Partition: partition, BaseOffset: it.number("base"), EndOffset: it.number("end"),
		RecordCount: it.number("records"), SizeBytes: it.number("bytes"), Bucket: it.text("bucket"), Key: it.text("key"), CreatedAt: it.instant("created"),
	}
}

func segmentAttributes(s metastore.SegmentInfo) item {
	return item{
		"id": text(s.ID), "base": number(s.BaseOffset), "end": number(s.EndOffset), "records": number(s.RecordCount),
		"bytes": number(s.SizeBytes), "bucket": text(s.Bucket), "key": text(s.Key), "created": instant(s.CreatedAt),
	}
}

func (b *backend) segments(ctx context.Context, topicID string, k metastore.LeaseKey, offset int64, limit int) ([]metastore.SegmentInfo, error) {
	items, err := b.query(ctx, from(segmentKey(topicID, k.Partition, offset)), limit)
	segments := make([]metastore.SegmentInfo, len(items))
	for i, it := range items {
		segments[i] = segmentOf(k.Topic, k.Partition, it)
	}
	return segments, err
}

func (b *backend) ListSegments(ctx context.Context, topic string, partition int32, offset int64, limit int) ([]metastore.SegmentInfo, error) {
	var segments []metastore.SegmentInfo
	h, err := b.readInTopic(ctx, topic, func(id string) (err error) {
		segments, err = b.segments(ctx, id, metastore.LeaseKey{Topic: topic, Partition: partition}, offset, limit)
		return err
	})
	if err == nil && !h.has(partition) {
		err = driver.ErrNoPartition
	}
	return segments, err
}

func (b *backend) AddSegment(ctx context.Context, s metastore.SegmentInfo, fence metastore.Fence) error {
	s.CreatedAt = driver.OrNow(s.CreatedAt, b.now())
	k, added := metastore.LeaseKey{Topic: s.Topic, Partition: s.Partition}, offsetRange{s.BaseOffset, s.EndOffset}
	return b.withSegmentState(ctx, k, fence, func(l segmentState) error {
		if overlaps := slices.ContainsFunc(l.recent, added.overlaps); overlaps || s.BaseOffset <= l.confirmedEnd {
			next, err := b.segments(ctx, l.header.id, k, s.BaseOffset, 1)
			if err != nil {
				return err
			}
			if store, verdict := driver.PlaceSegment(s, next); !store {
				if err := b.stillValid(ctx, l); err != nil {
					return err
				}
				return verdict
			}
			if overlaps { // with a segment that does not show yet, or has just been deleted
				return errSegmentsMoved
			}
		}
		if err := b.pruneRecent(ctx, &l); err != nil {
			return err
		}
		l.recent = append(l.recent, added)
		return b.transact(ctx, repeatable, append(l.save(), change{key: l.segmentKey(s.EndOffset), put: segmentAttributes(s)})...)
	})
}

func (b *backend) DeleteSegmentsBefore(ctx context.Context, topic string, partition int32, offset int64, fence metastore.Fence) (int, error) {
	const step = maxTransaction - 2 // the rest is for segmentState.save
	deleted, topicID := 0, ""
	for more := true; more; {
		err := b.withSegmentState(ctx, metastore.LeaseKey{Topic: topic, Partition: partition}, fence, func(l segmentState) error {
			if deleted > 0 && l.header.id != topicID {
				return driver.ErrNoPartition // the rest went with the topic
			}
			items, err := b.query(ctx, before(l.segmentKey(offset)), step+1)
			if err != nil {
				return err
			}
			if more = len(items) > step; len(items) == 0 {
				return b.stillValid(ctx, l)
			}
			var removals []change
			for _, it := range items[:min(step, len(items))] {
				removals = append(removals, change{key: it.key(), remove: true, condition: ifPresent})
				l.recent = slices.DeleteFunc(l.recent, func(e offsetRange) bool { return e.end == it.number("end") })
			}
			if err := b.transact(ctx, repeatable, append(l.save(), removals...)...); err != nil {
				return err
			}
			deleted, topicID = deleted+len(removals), l.header.id
			return nil
		})
		if err != nil {
			return deleted, err
		}
	}
	return deleted, nil
}
