package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/metastore/metastore"
)

const (
	// mergedID labels a segment that compaction made. It is not merged again, because each merge takes
	// the time of its newest part, which would keep old records from expiring.
	mergedID = "merged"
	// minMerged is the fewest segments that are worth merging.
	minMerged = 4
)

// runCompactor runs beside the leader's appends, because its writes need the same fence.
func (l *leader) runCompactor(ctx context.Context) {
	for sleep(ctx, l.compactEvery) == nil {
		if err := l.compact(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("compaction failed", "partition", l.fence.Partition, "error", err)
		}
	}
}

func (l *leader) compact(ctx context.Context) error {
	settled := l.next.Load()
	segments, err := l.store.ListSegments(ctx, l.topic, l.fence.Partition, 0, 0)
	if err != nil {
		return err
	}
	if err := l.removeOrphans(segments); err != nil {
		return err
	}
	// An append that is still being repeated must find its segment as it left it.
	segments = slices.DeleteFunc(segments, func(s metastore.SegmentInfo) bool { return s.EndOffset >= settled })
	if segments, err = l.expire(ctx, segments); err != nil {
		return err
	}
	segments = slices.DeleteFunc(segments, func(s metastore.SegmentInfo) bool { return s.ID == mergedID })
	for len(segments) > 0 && err == nil {
		run := leadingRun(segments)
		if segments = segments[len(run):]; len(run) >= minMerged {
			err = l.merge(ctx, run)
		}
	}
	return err
}

// removeOrphans removes the files of earlier epochs that are not in the index. Their writers are fenced,
// so they can never enter it. That needs no grace period, and holds even if this leader is deposed too.
func (l *leader) removeOrphans(index []metastore.SegmentInfo) error {
	orphans, err := l.folder.writtenBefore(l.fence)
	for _, segment := range index {
		delete(orphans, segment.Key)
	}
	for name := range orphans {
		err = errors.Join(err, l.folder.remove(name))
	}
	return err
}

// expire removes the segments that are older than the topic's Retention, and returns the rest.
func (l *leader) expire(ctx context.Context, segments []metastore.SegmentInfo) ([]metastore.SegmentInfo, error) {
	topic, err := l.store.GetTopic(ctx, l.topic)
	if err != nil || topic.Retention == 0 {
		return segments, err
	}
	now, err := l.store.ReadClock(ctx) // CreatedAt is by the store's clock.
	n := 0
	for n < len(segments) && now.Sub(segments[n].CreatedAt) > topic.Retention {
		n++
	}
	if err != nil || n == 0 {
		return segments, err
	}
	return segments[n:], l.retire(ctx, segments[:n], func(ctx context.Context) error {
		_, err := l.store.DeleteSegmentsBefore(ctx, l.topic, l.fence.Partition, segments[n-1].EndOffset+1, l.fence)
		return err
	})
}

func (l *leader) merge(ctx context.Context, old []metastore.SegmentInfo) error {
	records, err := l.folder.read(old)
	if err != nil {
		return err
	}
	merged, err := l.folder.write(l.fence, records)
	if err != nil {
		return err
	}
	merged.ID = mergedID
	return l.retire(ctx, old, func(ctx context.Context) error { return l.store.ReplaceSegments(ctx, old, merged, l.fence) })
}

// retire settles a write that takes segments out of the index, and only then removes their files.
func (l *leader) retire(ctx context.Context, segments []metastore.SegmentInfo, write func(context.Context) error) error {
	err := settle(ctx, write)
	for i := 0; i < len(segments) && err == nil; i++ {
		err = l.folder.remove(segments[i].Key)
	}
	return err
}
