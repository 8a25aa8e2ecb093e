package queues

import (
	"time"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
)

// writesAgainstDeleteTopic gives each writer one kind of record, so that those which rightly wait for the delete do
// not hold up those which do not.
func writesAgainstDeleteTopic(h *Harness, _ int64) round {
	writes := List(
		func(c call) error {
			return c.store.CommitOffset(h.Ctx, h.OffsetAt(groupKey(c.n), 1), metastore.Unfenced)
		},
		func(c call) error { return c.store.AddSegment(h.Ctx, segmentAt(c.n), metastore.Unfenced) },
		func(c call) error { return single.acquire(h, c, groupKey(c.n), Alice) },
	)
	if h.Has(PlacementKeeper) {
		writes = append(writes, func(c call) error { return c.store.SetPin(h.Ctx, groupKey(c.n), Alice) })
	}
	return round{
		write:    func(c call) error { return writes[c.writer%len(writes)](c) },
		refusals: List(metastore.ErrNotFound),
		long:     true,
		rival:    func() { h.DeleteTopic(Orders) },
		judge: func([]call) {
			const rule = "nothing of a deleted topic is left, including what racing calls wrote" + hint
			h.Pristine(h.CreateTopic(Orders, 1), rule)
			if h.Has(PlacementKeeper) {
				placement, err := h.B.GetPlacement(h.Ctx, nil)
				h.OK(err, "pins can be listed")
				EqualList(h, nil, placement.Pins, rule+": pins")
			}
		},
	}
}

// partitionCountNeverFalls has half the writers change another field, which must not write back the count.
func partitionCountNeverFalls(h *Harness, _ int64) round {
	const highest = perRound/4 + 2
	h.DeleteTopic(Orders)
	h.CreateTopic(Orders, 1)
	grow := func(s *metastore.Store, count int32) error {
		return ErrOf(s.UpdateTopic(h.Ctx, Orders, metastore.TopicUpdate{PartitionCount: &count}))
	}
	return round{
		write: func(c call) error {
			if c.writer < writers/2 {
				return grow(c.store, int32(c.n/4)+2)
			}
			return ErrOf(c.store.UpdateTopic(h.Ctx, Orders, metastore.TopicUpdate{Retention: new(time.Duration(c.n))}))
		},
		refusals: List(metastore.ErrInvalid),
		rival:    func() { h.OK(grow(h.A, highest), "a topic can grow while others update it") },
		judge: func([]call) {
			const rule = "a topic never loses partitions" + hint
			Equal(h, highest, h.Topic(Orders).PartitionCount, rule)
			EqualList(h, NewPartitions(Orders, highest), h.Partitions(Orders), rule)
		},
	}
}

func baseEpochNeverFalls(h *Harness, number int64) round {
	topicID := h.Topic(Orders).ID
	raise := func(s *metastore.Store, base int64) error { return s.RaiseBaseEpoch(h.Ctx, Orders, topicID, base) }
	return neverFalls(h, number, "a base epoch never falls", raise, func() int64 { return h.Topic(Orders).BaseEpoch })
}
