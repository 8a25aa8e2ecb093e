package conformance

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
)

// The cases of Concurrency in which no lease changes hands.

func oneCreateWins(h *harness) {
	const creators = 4
	for round := range rounds {
		name := strconv.Itoa(round)
		topics := make([]metastore.Topic, creators)
		var seen []metastore.Partition
		errs := h.race(creators+1, func(i int) (err error) {
			if i < creators {
				topics[i], err = h.via(i).CreateTopic(h.ctx, metastore.Topic{Name: name, PartitionCount: int32(130 + i)})
				return err
			}
			for range 3 {
				if seen, err = h.b.ListPartitions(h.ctx, name); !errors.Is(err, metastore.ErrNotFound) {
					break
				}
			}
			return err
		})
		won := topics[h.winner(errs[:creators], metastore.ErrAlreadyExists, "of racing creates of one name, exactly one succeeds")]
		equal(h, won, h.topic(name), "the winner's topic is the one stored")
		want := newPartitions(name, won.PartitionCount)
		equalList(h, want, h.partitions(name), "the losers leave no partitions behind")
		if !errors.Is(errs[creators], metastore.ErrNotFound) {
			h.ok(errs[creators], "a topic being created is whole or not found")
			equalList(h, want, seen, "no half-made topic is ever seen")
		}
	}
}

func oneDeleteWins(h *harness) {
	for range rounds / 2 {
		h.createTopic(orders, 1)
		h.winner(h.race(3, func(i int) error { return h.via(i).DeleteTopic(h.ctx, orders) }),
			metastore.ErrNotFound, "of racing deletes of one topic, exactly one succeeds")
	}
}

func highestWatermarkWins(h *harness) {
	h.setUp(1)
	fences := list(metastore.Unfenced, h.acquire(leader, alice).Fence())
	for round, writers := range list(32, racers, racers, racers, racers, racers) {
		top := int64(round+1) * 100
		h.ok(errors.Join(h.race(writers, func(i int) error {
			return h.via(i).UpdateHighWatermark(h.ctx, orders, 0, top-int64((i+round)%writers), fences[round%2])
		})...), "contention on one watermark is the backend's to retry")
		equal(h, top, h.watermark(leader), "of racing watermarks, the highest stays")
	}
}

func oneSegmentWins(h *harness) {
	h.setUp(1)
	fences := list(metastore.Unfenced, h.acquire(leader, alice).Fence())
	var want []metastore.SegmentInfo
	for round := range int64(rounds) {
		// They share neither end, so that a unique key on one does not settle the race.
		rival := func(i int) metastore.SegmentInfo { return segment(round*100+int64(i), round*100+50+int64(i)) }
		won := h.winner(h.race(racers, func(i int) error { return h.via(i).AddSegment(h.ctx, rival(i), fences[round%2]) }),
			metastore.ErrConflict, "of racing segments that overlap, exactly one is added")
		want = append(want, rival(won))
	}
	equalList(h, want, h.segments(leader), "only the winners are stored")
}

func deletesCountOnce(h *harness) {
	h.createTopic(orders, 1)
	for range 3 {
		all := addSpread(h)
		var total atomic.Int64
		h.ok(errors.Join(h.race(4, func(i int) error {
			n, err := h.via(i).DeleteSegmentsBefore(h.ctx, orders, 0, math.MaxInt64, metastore.Unfenced)
			total.Add(int64(n))
			return err
		})...), "racing deletes of segments all succeed")
		equal(h, int64(len(all)), total.Load(), "each segment is counted by the one call that deleted it")
	}
}

func contentionIsNoConflict(h *harness) {
	h.setUp(racers)
	const rule = "contention is the backend's to retry, and never a conflict: "
	leading, consuming := h.acquire(leader, alice), h.acquire(consumer, alice)
	var segments []metastore.SegmentInfo
	for round := range int64(2) {
		h.advance(tick)
		for i := range int64(racers) {
			segments = append(segments, segment(round*racers+i, round*racers+i))
		}
		added := segments[round*racers:]
		h.ok(errors.Join(h.race(racers*5, func(n int) error {
			i, s := n/5, h.via(n)
			switch n % 5 {
			case 0:
				return s.AddSegment(h.ctx, added[i], leading.Fence())
			case 1:
				return s.AddSegment(h.ctx, added[0], leading.Fence())
			case 2:
				return s.CommitOffset(h.ctx, h.offsetAt(consumer, round*racers+int64(i)), consuming.Fence())
			case 3:
				return errOf(s.AcquirePartitionLease(h.ctx, list(leader, consumer)[i%2], alice, ttl))
			default:
				return s.RegisterAgent(h.ctx, agentAt(alice, address))
			}
		})...), rule+"one agent's segments, repeats, commits, renewals and heartbeats")
		got := h.offset(consumer)
		equal(h, round, got.Offset/racers, "one of the racing commits stays")
		equal(h, h.offsetAt(consumer, got.Offset), got, "racing commits are never mixed")
	}
	equalList(h, segments, h.segments(leader), "no racing segment is lost or stored twice")
	leading.ExpiresAt = h.now().Add(ttl)
	h.live(leading, "racing heartbeats and writes leave a lease's term")

	// A backend that keeps a topic or a group in one record can lose one of these.
	offsets, partitions := make([]metastore.ConsumerOffset, racers), newPartitions(orders, racers)
	h.ok(errors.Join(h.race(racers, func(i int) error {
		id := int32(i)
		offsets[i], partitions[i].HighWatermark = h.offsetAt(metastore.LeaseKey{Topic: orders, Partition: id, ConsumerGroup: "new"}, 1), 7
		return errors.Join(h.via(i).CommitOffset(h.ctx, offsets[i], metastore.Unfenced), h.via(i).UpdateHighWatermark(h.ctx, orders, id, 7, metastore.Unfenced))
	})...), rule+"writes on different partitions")
	equalList(h, offsets, h.offsets(metastore.OffsetFilter{ConsumerGroup: "new"}), "no racing commit on another partition is lost")
	equalList(h, partitions, h.partitions(orders), "no racing watermark on another partition is lost")
}

func oneAgentWinsAddress(h *harness) {
	for round := range rounds {
		// An address is raced for when it is new, and again when its holder, who races too, is stale.
		place := "node-" + strconv.Itoa(round/2)
		id := func(i int) string { return place + "/" + racer(i) }
		won := h.winner(h.race(racers, func(i int) error { return h.via(i).RegisterAgent(h.ctx, agentAt(id(i), place)) }),
			metastore.ErrConflict, "of agents racing for an address, exactly one gets it")
		holders := where(h.agents(everyAgent), func(a metastore.AgentInfo) bool { return a.Address == place })
		require.Len(h, holders, 1, "an address belongs to one agent")
		equal(h, id(won), holders[0].ID, "the winner holds the address")
		h.advance(metastore.HeartbeatTimeout)
	}
}

func listDuringChurn(h *harness) {
	const n = 8
	h.setUp(1)
	for i := range int64(2 * n) {
		h.addSegments(segment(i, i))
	}
	h.acquire(leader, alice)
	h.commit(consumer, 0)
	repeat := func(call func(i int64) error) func() error {
		return func() (err error) {
			for i := int64(1); i <= n && err == nil; i++ {
				err = call(i)
			}
			return err
		}
	}
	count := func(what string, want, got int, err error) error {
		if err == nil && got != want {
			return fmt.Errorf("listed %d of the %d %s that were there throughout", got, want, what)
		}
		return err
	}
	h.ok(errors.Join(h.raceAll(
		repeat(func(i int64) error { return errOf(h.a.DeleteSegmentsBefore(h.ctx, orders, 0, i, metastore.Unfenced)) }),
		repeat(func(int64) error {
			got, err := h.b.ListSegments(h.ctx, orders, 0, 0, 0)
			return count("segments", n, len(where(got, func(s metastore.SegmentInfo) bool { return s.BaseOffset >= n })), err)
		}),
		repeat(func(i int64) error { return h.a.CommitOffset(h.ctx, h.offsetAt(consumer, i), metastore.Unfenced) }),
		repeat(func(int64) error {
			got, err := h.b.ListConsumerOffsets(h.ctx, metastore.OffsetFilter{})
			return count("offsets", 1, len(got), err)
		}),
		repeat(func(i int64) error { return h.a.RegisterAgent(h.ctx, agentAt(alice, racer(int(i)))) }),
		repeat(func(int64) error {
			got, err := h.b.ListAgents(h.ctx, metastore.AgentFilter{})
			return count("agents", 2, len(got), err)
		}),
		repeat(func(int64) error {
			got, err := h.b.ListPartitionLeases(h.ctx, metastore.LeaseFilter{})
			return count("leases", 1, len(got), err)
		}),
	)...), "a list holds all that was there throughout the call, once")
}
