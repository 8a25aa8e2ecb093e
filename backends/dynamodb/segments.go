package dynamodb

import (
	"cmp"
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

// sameSegment is the condition that a segment's item has the attributes in the change's values.
const sameSegment = "#id = :id AND #base = :base AND #records = :records AND #bytes = :bytes AND #bucket = :bucket AND #key = :key AND #created = :created"

func rangeOf(segment item) offsetRange {
	return offsetRange{segment.number("base"), segment.number("end")}
}

func segmentsOf(k metastore.LeaseKey, items []item) []metastore.SegmentInfo {
	segments := make([]metastore.SegmentInfo, len(items))
	for i, it := range items {
		segments[i] = segmentOf(k.Topic, k.Partition, it)
	}
	return segments
}

func (b *backend) AddSegment(ctx context.Context, s metastore.SegmentInfo, fence metastore.Fence) error {
	return b.addSegment(ctx, s, 0, fence)
}

func (b *backend) AppendSegment(ctx context.Context, s metastore.SegmentInfo, fence metastore.Fence) error {
	return b.addSegment(ctx, s, s.EndOffset+1, fence)
}

// addSegment stores a segment, and raises the watermark if it is below the given one.
func (b *backend) addSegment(ctx context.Context, s metastore.SegmentInfo, watermark int64, fence metastore.Fence) error {
	s.CreatedAt = driver.OrNow(s.CreatedAt, b.now())
	k, added := metastore.LeaseKey{Topic: s.Topic, Partition: s.Partition}, offsetRange{s.BaseOffset, s.EndOffset}
	return b.withSegmentState(ctx, k, fence, func(l segmentState) error {
		if watermark > l.watermark {
			l.raiseTo = watermark
		}
		// Comparing with the recent segments restates driver.PlaceSegment's test for an overlap.
		if overlaps := slices.ContainsFunc(l.recent, added.overlaps); overlaps || s.BaseOffset <= l.confirmedEnd {
			next, err := b.query(ctx, from(l.segmentKey(max(s.BaseOffset, l.trimmedBefore))), 1)
			if err != nil {
				return err
			}
			switch store, verdict := driver.PlaceSegment(s, segmentsOf(k, next)); {
			case !store && verdict == nil && l.raiseTo > 0:
				return b.transact(ctx, l.save()...)
			case !store:
				return cmp.Or(b.stillValid(ctx, l), verdict)
			case overlaps: // The recent segment does not show yet, or has just been deleted.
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

// ReplaceSegments overwrites the last old segment, whose key is also merged's, and removes the others.
func (b *backend) ReplaceSegments(ctx context.Context, old []metastore.SegmentInfo, merged metastore.SegmentInfo, fence metastore.Fence) error {
	k, whole := metastore.LeaseKey{Topic: merged.Topic, Partition: merged.Partition}, offsetRange{merged.BaseOffset, merged.EndOffset}
	var wait transactionWait
	return b.withSegmentState(ctx, k, fence, func(l segmentState) error {
		items, err := b.query(ctx, from(l.segmentKey(max(whole.base, l.trimmedBefore))), len(old))
		if err != nil {
			return err
		}
		if len(missingFrom(items, l.recent, whole, len(old))) > 0 && !wait.over() {
			return errSegmentsMoved
		}
		replacement, store, verdict := driver.PlaceReplacement(old, merged, segmentsOf(k, items))
		if verdict != nil {
			// The query may have seen half of an earlier try of this very replacement. A caller that
			// was told of a conflict then might delete the merged segment's object.
			items = slices.DeleteFunc(items, func(it item) bool { return !rangeOf(it).overlaps(whole) })
			settled, err := b.getSettled(ctx, items)
			if err != nil {
				return err
			}
			if !slices.Equal(segmentsOf(k, settled), segmentsOf(k, items)) {
				return errSegmentsMoved
			}
		}
		if !store {
			return cmp.Or(b.stillValid(ctx, l), verdict)
		}
		// The version does not vouch for the items, which the last transaction may not have reached.
		changes := make([]change, len(items))
		for i, it := range items {
			changes[i] = change{key: it.key(), remove: true, condition: sameSegment, values: it}
		}
		last := &changes[len(changes)-1]
		last.remove, last.put = false, segmentAttributes(replacement)
		l.recent = slices.DeleteFunc(l.recent, whole.overlaps)
		if err := b.pruneRecent(ctx, &l); err != nil {
			return err
		}
		l.recent = append(l.recent, whole)
		return b.transact(ctx, append(l.save(), changes...)...)
	})
}

func (b *backend) StartOffset(ctx context.Context, topic string, partition int32) (int64, error) {
	leaseItem, err := b.readPartition(ctx, topic, partition)
	return leaseItem.number("startOffset"), err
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
			if len(missingFrom(items, l.recent, offsetRange{0, offset - 1}, step+1)) > 0 && !wait.over() {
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
				l.startOffset = max(l.startOffset, it.number("end")+1)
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
