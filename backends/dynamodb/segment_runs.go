package dynamodb

import (
	"context"
	"slices"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

var _ metastore.SegmentLoader = (*backend)(nil)

// segmentsPerLoad leaves two items of a transaction for segmentState.save.
const segmentsPerLoad = maxTransaction - 2

// LoadSegments enters each segment among the recent ones, as addSegment does, and then confirms them.
func (b *backend) LoadSegments(ctx context.Context, run []metastore.SegmentInfo, fence metastore.Fence) (stored int, err error) {
	run = run[:min(len(run), segmentsPerLoad)]
	first, now := run[0], b.now()
	k, whole := metastore.LeaseKey{Topic: first.Topic, Partition: first.Partition}, offsetRange{first.BaseOffset, run[len(run)-1].EndOffset}
	crowded := false
	err = b.withSegmentState(ctx, k, fence, func(l segmentState) error {
		if whole.base <= l.confirmedEnd || slices.ContainsFunc(l.recent, whole.overlaps) {
			return nil // Only a query could rule out an overlap.
		}
		puts := make([]change, len(run))
		for i, s := range run {
			s.CreatedAt = driver.OrNow(s.CreatedAt, now)
			puts[i] = change{key: l.segmentKey(s.EndOffset), put: segmentAttributes(s)}
			l.recent = append(l.recent, offsetRange{s.BaseOffset, s.EndOffset})
		}
		l.trimmedBefore = min(l.trimmedBefore, first.EndOffset)
		if err := b.transact(ctx, append(l.save(), puts...)...); err != nil {
			return err
		}
		stored, crowded = len(run), len(l.recent) > maxRecent
		return nil
	})
	if crowded {
		err = b.confirmRecent(ctx, k, fence)
	}
	return stored, err
}

// confirmRecent brings a long recent list back under maxRecent, or every renewal of the lease would pay for it.
func (b *backend) confirmRecent(ctx context.Context, k metastore.LeaseKey, fence metastore.Fence) error {
	return b.withSegmentState(ctx, k, fence, func(l segmentState) error {
		for was := 0; len(l.recent) != was; {
			was = len(l.recent)
			if err := b.pruneRecent(ctx, &l); err != nil {
				return err
			}
		}
		return b.transact(ctx, l.save()...)
	})
}
