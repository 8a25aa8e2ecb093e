package dynamodb

import (
	"context"
	"errors"
	"math"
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

func segmentsOf(k metastore.LeaseKey, items []item) []metastore.SegmentInfo {
	segments := make([]metastore.SegmentInfo, len(items))
	for i, it := range items {
		segments[i] = segmentOf(k.Topic, k.Partition, it)
	}
	return segments
}

// ListSegments queries the segments and then reads the header and the segment state. The header shows
// that the topic existed throughout. The state shows whether the query missed part of a transaction,
// which matters to a new leader: the last write of the old one may still be reaching its items.
func (b *backend) ListSegments(ctx context.Context, topic string, partition int32, offset int64, limit int) ([]metastore.SegmentInfo, error) {
	k := metastore.LeaseKey{Topic: topic, Partition: partition}
	var (
		items   []item
		awaited []offsetRange
		wait    transactionWait
	)
	id, first := b.ids.get(topic), offset
	err := driver.Retry(ctx, func() (err error) {
		if id != "" {
			if items, err = b.query(ctx, from(segmentKey(id, partition, first)), limit); err != nil {
				return err
			}
		}
		h, leaseItem, err := b.readLeaseItem(ctx, k)
		if err != nil {
			return err
		}
		if h.id != id {
			id, first, awaited = h.id, offset, nil
			return errTopicChanged
		}
		state := segmentStateOf(h, k, leaseItem)
		if len(items) > 0 && items[0].number("end") < state.trimmedBefore && first < state.trimmedBefore {
			first = state.trimmedBefore
			return errSegmentsMoved
		}
		missing := state.missingFrom(items, first, math.MaxInt64, limit)
		// Segments added since the first try are not waited for, or a busy writer would starve the list.
		if awaited != nil {
			missing = slices.DeleteFunc(missing, func(r offsetRange) bool { return !slices.Contains(awaited, r) })
		}
		if len(missing) > 0 && !wait.over() {
			awaited = missing
			return errSegmentsMoved
		}
		return nil
	})
	return segmentsOf(k, items), err
}

func (b *backend) AddSegment(ctx context.Context, s metastore.SegmentInfo, fence metastore.Fence) error {
	s.CreatedAt = driver.OrNow(s.CreatedAt, b.now())
	k, added := metastore.LeaseKey{Topic: s.Topic, Partition: s.Partition}, offsetRange{s.BaseOffset, s.EndOffset}
	return b.withSegmentState(ctx, k, fence, func(l segmentState) error {
		// Comparing with the recent segments restates driver.PlaceSegment's test for an overlap.
		if overlaps := slices.ContainsFunc(l.recent, added.overlaps); overlaps || s.BaseOffset <= l.confirmedEnd {
			next, err := b.query(ctx, from(l.segmentKey(max(s.BaseOffset, l.trimmedBefore))), 1)
			if err != nil {
				return err
			}
			if store, verdict := driver.PlaceSegment(s, segmentsOf(k, next)); !store {
				if err := b.stillValid(ctx, l); err != nil {
					return err
				}
				return verdict
			}
			if overlaps { // The recent segment does not show yet, or has just been deleted.
				return errSegmentsMoved
			}
		}
		if err := b.pruneRecent(ctx, &l); err != nil {
			return err
		}
		l.recent, l.trimmedBefore = append(l.recent, added), min(l.trimmedBefore, s.EndOffset)
		return b.transact(ctx, append(l.save(), change{key: l.segmentKey(s.EndOffset), put: segmentAttributes(s)})...)
	})
}

func (b *backend) DeleteSegmentsBefore(ctx context.Context, topic string, partition int32, offset int64, fence metastore.Fence) (int, error) {
	const step = maxTransaction - 2 // The other two items are for segmentState.save.
	deleted, topicID := 0, ""
	for more := true; more; {
		var wait transactionWait
		err := b.withSegmentState(ctx, metastore.LeaseKey{Topic: topic, Partition: partition}, fence, func(l segmentState) error {
			if deleted > 0 && l.header.id != topicID {
				return driver.ErrNoPartition // The other segments went with the topic.
			}
			items, err := b.query(ctx, before(l.segmentKey(offset)), step+1)
			if err != nil {
				return err
			}
			if len(l.missingFrom(items, 0, offset-1, step+1)) > 0 && !wait.over() {
				return errSegmentsMoved
			}
			if more = len(items) > step; len(items) == 0 {
				return b.stillValid(ctx, l)
			}
			var removals []change
			for _, it := range items[:min(step, len(items))] {
				removals = append(removals, change{key: it.key(), remove: true, condition: ifPresent})
				l.recent = slices.DeleteFunc(l.recent, func(e offsetRange) bool { return e.end == it.number("end") })
				l.trimmedBefore = max(l.trimmedBefore, it.number("end")+1)
			}
			if err := b.transact(ctx, append(l.save(), removals...)...); err != nil {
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
