package paging

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/conformance/internal/faults"
	. "github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/conformance/internal/records"
	"github.com/metastore/metastore/conformance/internal/segments"
)

// PagingCases outgrow servers' usual caps: 1 MB or 1,024 items in a page, and 25, 64, 100 or 128 keys in a
// transaction. Their data is costly, so each builds it once and checks all it can.
var PagingCases = []Case{
	{Name: "ThreeMegabytesOfSegmentsAreListedAndDeleted", Check: manySegments},
	{Name: "OverAThousandOffsetsAreListedAndDeleted", Check: manyOffsets},
	{Name: "OverAThousandLeasesAreGrantedListedAndEnded", Check: manyLeases},
	{Name: "MegabytesOfTopicsAreListed", Check: manyTopics(heavyItems, heavyMap)},
	{Name: "MegabytesOfAgentsAreListed", Check: manyAgents(heavyItems, heavyMap)},
	{Name: "OverAThousandTopicsAreListed", Check: manyTopics(PastPage, nil)},
	{Name: "OverAThousandAgentsAreListed", Check: manyAgents(PastPage, nil)},
	{Name: "ManyWatermarksAreListedAndDeleted", Check: manyWatermarks},
	{Name: "OverAThousandOffsetsOnATopicAreDeleted", Check: records.ManyOffsetsOnATopic},
	{Name: "OverAThousandPinsAreListedAndDeleted", Check: With(PlacementKeeper, records.ManyPins)},
}

// heavyItems of heavyMap's size fill more than a page, by count or by bytes.
const heavyItems = 130

var heavyMap = map[string]string{"padding": strings.Repeat("x", 10<<10)}

// early returns a name that sorts before orders and billing.
func early(i int) string { return fmt.Sprint("a", i) }

func manySegments(h *Harness) {
	h.SetUp(1)
	all := make([]metastore.SegmentInfo, removals+321+2*PastPage) // a list's removals, pastCaps, one large delete, and the cascade
	for i := range all {
		all[i] = Padded(Segment(int64(i)*10, int64(i)*10+9))
	}
	h.AddAll(all, "segments that do not overlap are all added")
	EqualList(h, all, h.Segments(Leader), "a list holds every segment once, in order, however many pages it takes")
	EqualList(h, all[500:1601], h.SegmentsFrom(Leader, 5005, 1101), "from and limit hold across pages")
	EqualList(h, all[1999:2000], h.SegmentsFrom(Leader, 19_999, 1), "a segment beyond the first page is found")
	h.Is(h.A.AddSegment(h.Ctx, Segment(19_985, 19_986), metastore.Unfenced), metastore.ErrConflict,
		"an overlap beyond the first page is found")
	longList[metastore.SegmentInfo]{
		method: "ListSegments", stays: all[removals:],
		read: func(ctx context.Context, s *metastore.Store) ([]metastore.SegmentInfo, error) {
			return s.ListSegments(ctx, Orders, 0, 0, 0)
		},
		remove: func(i int) error {
			return ErrOf(h.A.DeleteSegmentsBefore(h.Ctx, Orders, 0, all[i+1].BaseOffset, metastore.Unfenced))
		},
	}.check(h)
	all = all[removals:]
	h.Raise(Leader, all[len(all)-1].EndOffset+1)
	lease := h.Acquire(Leader, Alice)
	for _, n := range slices.Concat(PastCaps, List(PastPage)) {
		deleted, err := h.A.DeleteSegmentsBefore(h.Ctx, Orders, 0, all[n].BaseOffset, lease.Fence())
		h.OK(err, fmt.Sprintf("%d segments are deleted in one call", n))
		Equal(h, n, deleted, "DeleteSegmentsBefore counts all its steps")
		if h.Has(LogKeeper) {
			Equal(h, all[n].BaseOffset, h.StartOffset(Leader), "the start offset follows all the steps of a trim")
		}
		all = all[n:]
	}
	EqualList(h, all, h.Segments(Leader), "a large delete takes all that it counted")
	TrimIsFencedPastAPage(h, all, lease)
	h.DeleteTopic(Orders)
	h.Pristine(h.CreateTopic(Orders, 1), "deleting a topic takes all its segments, however many")
}

func manyOffsets(h *Harness) {
	const large = PastPage
	h.CreateTopic(Orders, large)
	all := make([]metastore.ConsumerOffset, 2*large)
	for i := range all {
		key := metastore.LeaseKey{Topic: Orders, Partition: int32(i % large), ConsumerGroup: List(Billing, "shipping")[i/large]}
		all[i] = h.OffsetAt(key, int64(i))
		if i < large {
			all[i].Metadata = strings.Repeat("x", 1100)
		}
	}
	h.Bulk(len(all), "commits on different keys all succeed", func(i int) error {
		return h.A.CommitOffset(h.Ctx, all[i], metastore.Unfenced)
	})
	const rule = "a list holds every matching offset once, in order, however many pages it takes"
	EqualList(h, all, h.Offsets(metastore.OffsetFilter{}), rule)
	EqualList(h, all, h.Offsets(metastore.OffsetFilter{Topic: Orders}), rule)
	EqualList(h, all[:large], h.Offsets(metastore.OffsetFilter{ConsumerGroup: Billing}), rule)
	onLast := Where(all, func(o metastore.ConsumerOffset) bool { return o.Partition == large-1 })
	EqualList(h, onLast, h.Offsets(metastore.OffsetFilter{Partition: new(int32(large - 1))}), rule)
	for i := range removals {
		h.Commit(metastore.LeaseKey{Topic: Orders, ConsumerGroup: early(i)}, 1)
	}
	longList[metastore.ConsumerOffset]{
		method: "ListConsumerOffsets", stays: all,
		read: func(ctx context.Context, s *metastore.Store) ([]metastore.ConsumerOffset, error) {
			return s.ListConsumerOffsets(ctx, metastore.OffsetFilter{})
		},
		remove: func(i int) error { return h.A.DeleteConsumerGroup(h.Ctx, early(i)) },
	}.check(h)
	h.OK(h.A.DeleteConsumerGroup(h.Ctx, Billing), "a group of any size is deleted")
	EqualList(h, all[large:], h.Offsets(metastore.OffsetFilter{}), "deleting a group takes all its offsets, however many")
	h.DeleteTopic(Orders)
	h.CreateTopic(Orders, large)
	EqualList(h, nil, h.Offsets(metastore.OffsetFilter{}), "deleting a topic takes all its offsets, however many")
}

func manyLeases(h *Harness) {
	const n = 1101
	topic := h.SetUp(n)
	keys, all := make([]metastore.LeaseKey, n), make([]metastore.PartitionLease, n)
	for i := range keys {
		keys[i] = LeaderOf(int32(i))
		all[i] = h.Term(topic, keys[i], Alice, 1)
	}
	EqualList(h, all[:n-1], h.AcquireAll(keys[:n-1], Alice), "a batch of 1,100 keys is granted whole")
	all[n-1] = h.Acquire(keys[n-1], Bob)
	const rule = "a list holds every matching lease once, in order, however many pages it takes"
	EqualList(h, all, h.Leases(metastore.LeaseFilter{}), rule)
	EqualList(h, all[:n-1], h.Leases(metastore.LeaseFilter{AgentID: Alice}), rule)
	EqualList(h, all[n-1:], h.Leases(metastore.LeaseFilter{Topic: Orders, AgentID: Bob}), rule)
	for i := range removals {
		h.CreateTopic(early(i), 1)
		h.Acquire(metastore.LeaseKey{Topic: early(i)}, Bob)
	}
	longList[metastore.PartitionLease]{
		method: "ListPartitionLeases", stays: all, read: liveLeases,
		remove: func(i int) error { return h.A.DeleteTopic(h.Ctx, early(i)) },
	}.check(h)
	h.Deregister(Alice)
	for i := range n - 1 {
		all[i] = Ended(all[i])
	}
	EqualList(h, all, h.Leases(EveryLease), "deregistering ends all the agent's leases, however many")
	h.DeleteTopic(Orders)
	h.CreateTopic(Orders, n)
	EqualList(h, nil, h.Leases(EveryLease), "deleting a topic takes all its leases, however many")
}

func liveLeases(ctx context.Context, s *metastore.Store) ([]metastore.PartitionLease, error) {
	return s.ListPartitionLeases(ctx, metastore.LeaseFilter{})
}

func manyWatermarks(h *Harness) {
	const n = PastPage
	h.CreateTopic(Orders, n)
	all := NewPartitions(Orders, n)
	h.Bulk(n, "watermarks of different partitions are all raised", func(i int) error {
		all[i].HighWatermark = int64(i + 1)
		return h.A.UpdateHighWatermark(h.Ctx, Orders, all[i].ID, all[i].HighWatermark, metastore.Unfenced)
	})
	EqualList(h, all, h.Partitions(Orders), "a list holds every watermark, however many pages it takes")
	bounds := make([]metastore.Bounds, n)
	for i, p := range all {
		bounds[i] = metastore.Bounds{Topic: Orders, Partition: p.ID, HighWatermark: p.HighWatermark}
	}
	for _, topic := range List(Orders, "") {
		segments.HasBounds(h, topic, bounds, "a list of bounds holds every watermark, however many pages it takes")
	}
	longList[metastore.Partition]{
		method: "ListPartitions", stays: all,
		read: func(ctx context.Context, s *metastore.Store) ([]metastore.Partition, error) {
			return s.ListPartitions(ctx, Orders)
		},
	}.check(h)
	h.DeleteTopic(Orders)
	h.CreateTopic(Orders, n)
	EqualList(h, NewPartitions(Orders, n), h.Partitions(Orders),
		"deleting a topic takes all its watermarks, however many")
}

func manyTopics(n int, config map[string]string) func(*Harness) {
	return func(h *Harness) { listsTopics(h, n, config) }
}

func listsTopics(h *Harness, n int, config map[string]string) {
	all := make([]metastore.Topic, removals+n)
	h.Bulk(len(all), "topics of different names are all created", func(i int) (err error) {
		all[i], err = h.A.CreateTopic(h.Ctx,
			metastore.Topic{Name: fmt.Sprintf("t%04d", i), PartitionCount: 1, Config: config})
		return err
	})
	EqualList(h, all, h.Topics(), "a list holds every topic once, in order, however many pages it takes")
	longList[metastore.Topic]{
		method: "ListTopics", stays: all[removals:],
		read:   func(ctx context.Context, s *metastore.Store) ([]metastore.Topic, error) { return s.ListTopics(ctx) },
		remove: func(i int) error { return h.A.DeleteTopic(h.Ctx, all[i].Name) },
	}.check(h)
	h.Register(Alice)
	leading, consuming := h.Fill(all[len(all)-1].Name, 0)
	EqualList(h, List(leading, consuming), h.Leases(EveryLease), "the leases of a topic beyond the first page are listed")
	EqualList(h, List(h.OffsetAt(consuming.LeaseKey, 5)), h.Offsets(metastore.OffsetFilter{}),
		"the offsets of a topic beyond the first page are listed")
	h.OK(h.A.DeleteConsumerGroup(h.Ctx, Billing), "a group can be deleted")
	EqualList(h, nil, h.Offsets(metastore.OffsetFilter{}), "deleting a group reaches a topic beyond the first page")
	h.Deregister(Alice)
	h.NotLive(leading.LeaseKey, "deregistering reaches a topic beyond the first page")
	var bounds []metastore.Bounds
	for _, topic := range all[removals:] {
		bounds = append(bounds, metastore.Bounds{Topic: topic.Name})
	}
	bounds[n-1].HighWatermark, bounds[n-1].HasSegments = 10, true
	segments.HasBounds(h, "", bounds, "the bounds of every topic are listed, however many pages it takes")
	if n == heavyItems { // more than a transaction holds, and far cheaper than pastPage
		faults.StrikeLast(h, faults.DeletingGroupOn(h, all[removals].Name, all[len(all)-1].Name))
	}
}

func manyAgents(n int, metadata map[string]string) func(*Harness) {
	return func(h *Harness) { listsAgents(h, n, metadata) }
}

func listsAgents(h *Harness, n int, metadata map[string]string) {
	all := make([]metastore.AgentInfo, removals+n)
	for i := range all {
		id := fmt.Sprintf("a%04d", i)
		all[i] = h.Registered(metastore.AgentInfo{ID: id, AgentGroup: id, Metadata: map[string]string{"role": "listed"}})
		maps.Copy(all[i].Metadata, metadata)
		if i >= len(all)-heavyItems { // an address may cost requests of its own
			all[i].Address = id
		}
	}
	h.Bulk(len(all), "agents with different addresses are all registered",
		func(i int) error { return h.A.RegisterAgent(h.Ctx, all[i]) })
	EqualList(h, all, h.Agents(metastore.AgentFilter{}),
		"a list holds every agent once, in order, however many pages it takes")
	longList[metastore.AgentInfo]{
		method: "ListAgents", stays: all[removals:],
		read: func(ctx context.Context, s *metastore.Store) ([]metastore.AgentInfo, error) {
			return s.ListAgents(ctx, metastore.AgentFilter{})
		},
		remove: func(i int) error { return h.A.DeregisterAgent(h.Ctx, all[i].ID) },
	}.check(h)
	records.RequireFound(h, "role", "listed", all[removals:],
		"FindAgents finds every agent once, in order, however many pages it takes")
	last := all[len(all)-1]
	EqualList(h, List(last), h.Agents(metastore.AgentFilter{AgentGroup: last.AgentGroup}),
		"a filter finds an agent beyond the first page")
	h.Is(h.A.RegisterAgent(h.Ctx, AgentAt(Bob, last.Address)), metastore.ErrConflict,
		"the holder of an address is found beyond the first page")
	h.CreateTopic(Orders, 1)
	held := List(h.Acquire(Leader, last.ID))
	const rule = "a lease is live though its holder is beyond the first page of agents"
	EqualList(h, held, h.Leases(metastore.LeaseFilter{}), rule)
	EqualList(h, held, h.Leases(metastore.LeaseFilter{AgentID: last.ID}), rule)
	longList[metastore.PartitionLease]{method: "ListPartitionLeases", stays: held, read: liveLeases}.check(h)
}
