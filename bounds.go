package metastore

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/metastore/metastore/internal/parallel"
)

// Bounds is where a partition's log starts and ends.
type Bounds struct {
	Topic     string
	Partition int32
	// StartOffset is what LogKeeper.StartOffset returns, or 0 where the store cannot keep one.
	StartOffset   int64
	HighWatermark int64
	// FirstSegment is the BaseOffset of the partition's first segment, if HasSegments is set. It shows
	// a trim that recorded no start offset. A backend that would need a read for each partition may
	// leave both zero.
	FirstSegment int64
	HasSegments  bool
}

// BoundsLister is a backend that lists many partitions' watermarks and start offsets at once.
type BoundsLister interface {
	// ListBounds returns the bounds of a topic's partitions, or with "" those of every topic, by topic
	// and partition. A topic is listed whole or not at all. A named one that is missing is ErrNotFound.
	ListBounds(ctx context.Context, topic string) ([]Bounds, error)
}

var _ BoundsLister = (*Store)(nil)

// boundsReadsAtOnce limits the topics that are read together where the backend is no BoundsLister, and
// the start offsets that are read together in each.
const boundsReadsAtOnce = 8

// ListBounds returns the watermarks and start offsets of a topic's partitions, or with "" those of every
// topic, by topic and partition. On a backend that is no [BoundsLister] it makes a call for each topic,
// and on a [LogKeeper] one for each partition too.
func (s *Store) ListBounds(ctx context.Context, topic string) ([]Bounds, error) {
	c := call{op: "ListBounds"}
	if topic != "" {
		c.subject, c.invalid = named(topic), checkKey(LeaseKey{Topic: topic})
	}
	return query(ctx, s, c, func(ctx context.Context) ([]Bounds, error) {
		bounds, err := ask(s, "list bounds", func(b BoundsLister) ([]Bounds, error) { return b.ListBounds(ctx, topic) })
		if errors.Is(err, errors.ErrUnsupported) && topic != "" {
			bounds, err = s.boundsOfTopic(ctx, topic)
		} else if errors.Is(err, errors.ErrUnsupported) {
			bounds, err = s.boundsOfEachTopic(ctx)
		}
		return append([]Bounds{}, bounds...), err
	})
}

func (s *Store) boundsOfEachTopic(ctx context.Context) ([]Bounds, error) {
	topics, err := s.backend.ListTopics(ctx)
	if err != nil {
		return nil, err
	}
	found := make([][]Bounds, len(topics))
	err = parallel.Do(len(topics), boundsReadsAtOnce, func(i int) error {
		bounds, err := s.boundsOfTopic(ctx, topics[i].Name)
		if errors.Is(err, ErrNotFound) { // The topic was deleted just now.
			return nil
		}
		found[i] = bounds
		return err
	})
	return slices.Concat(found...), err
}

func (s *Store) boundsOfTopic(ctx context.Context, topic string) ([]Bounds, error) {
	partitions, err := s.backend.ListPartitions(ctx, topic)
	if err != nil {
		return nil, err
	}
	bounds := make([]Bounds, len(partitions))
	for i, p := range partitions {
		bounds[i] = Bounds{Topic: topic, Partition: p.ID, HighWatermark: p.HighWatermark}
	}
	err = parallel.Do(len(bounds), boundsReadsAtOnce, func(i int) (err error) {
		bounds[i].StartOffset, err = ask(s, "keep start offsets", func(b LogKeeper) (int64, error) { return b.StartOffset(ctx, topic, bounds[i].Partition) })
		return err
	})
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, ErrIncompatible) || errors.Is(err, fs.ErrPermission) {
		err = nil // The store keeps no start offsets, or none that this role may read.
	}
	return bounds, err
}
