package queues

import (
	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
)

func watermarkNeverFalls(h *Harness, number int64) round {
	raise := func(s *metastore.Store, offset int64) error {
		return s.UpdateHighWatermark(h.Ctx, Orders, 0, offset, metastore.Unfenced)
	}
	return neverFalls(h, number, "a watermark never falls", raise, func() int64 { return h.Watermark(Leader) })
}

// overlapHasOneWinner uses segments that share neither end, so that a unique key does not settle the race.
func overlapHasOneWinner(h *Harness, number int64) round {
	return oneWins(h, "of racing segments that overlap, exactly one is added", func(c call) error {
		base := firstOf(number) + c.n
		return c.store.AddSegment(h.Ctx, Padded(Segment(base, base+racers)), metastore.Unfenced)
	})
}

func appendHasOneWinner(h *Harness, _ int64) round {
	base := h.Watermark(Leader)
	return oneWins(h, "of different segments that race to be appended at the watermark, exactly one is", func(c call) error {
		return c.store.AppendSegment(h.Ctx, Segment(base, base+c.n), metastore.Unfenced)
	})
}

// replaceHasOneWinner has the racers merge a segment, some with the one before it and some with the one after.
func replaceHasOneWinner(h *Harness, number int64) round {
	three := Neighbours(Leader, firstOf(number), 3)
	h.OK(h.A.AddSegments(h.Ctx, three, metastore.Unfenced), "a run of segments is added")
	return oneWins(h, "of different segments that race to replace the same one, exactly one does", func(c call) error {
		old := three[c.n%2:][:2]
		merged := MergerOf(old)
		merged.ID = Racer(c.writer)
		return c.store.ReplaceSegments(h.Ctx, old, merged, metastore.Unfenced)
	})
}
