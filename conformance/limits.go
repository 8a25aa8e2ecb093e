package conformance

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
)

var limitCases = []testCase{
	{"AnyTextIsADistinctGroup", anyTextIsAGroup},
	{"AnyTextIsADistinctAgentAndAddress", anyTextIsAnAgent},
	{"PartsOfAKeyNeverRunTogether", keysNeverCollide},
	{"LongestValuesComeBackWhole", longestValues},
	{"MapsComeBackByteForByte", mapsComeBack},
	{"TimesAndRetentionAreExactOverTheirRange", timesAreExact},
	{"TopicHoldsAHundredThousandPartitions", mostPartitions},
	{"ValuesPastALimitAreInvalid", pastALimit},
}

// awkwardNames, sorted bytewise, are those that a backend may fold, trim, normalise, unescape,
// take for a pattern or a path, or split at its own separator.
var awkwardNames = slices.Sorted(slices.Values([]string{
	"a", "A", "a ", " a", " ", "a/", "/a", "a/b", "a//b", "a%2Fb", "a#b", "a:b", "a|b", "a b", "a+b", "a_b", "a%", "a*", "a?b",
	`a\`, `'"; --`, ".", "..", "-", "a\n", "a\x01", "\u00e9", "e\u0301", "\uffff", "\U0001F600",
}))

// text returns n bytes that end in a suffix, and that grow when escaped.
func text(n int, suffix string) string {
	const unit = "\u00e9/%\"\x01"
	room := n - len(suffix)
	return strings.Repeat(unit, room/len(unit)) + strings.Repeat("#", room%len(unit)) + suffix
}

func anyTextIsAGroup(h *harness) {
	topic := h.setUp(1)
	leases := list(h.acquire(leader, alice))
	var offsets []metastore.ConsumerOffset
	for i, name := range awkwardNames {
		key := metastore.LeaseKey{Topic: orders, ConsumerGroup: name}
		offset := h.offsetAt(key, int64(i))
		offset.Metadata = name
		offsets, leases = append(offsets, offset), append(leases, h.term(topic, key, bob, 1))
	}
	h.bulk(len(offsets), "groups that differ in any byte have their own leases and offsets", func(i int) error {
		lease, err := h.a.AcquirePartitionLease(h.ctx, leases[i+1].LeaseKey, bob, ttl)
		if err != nil {
			return err
		}
		return h.a.CommitOffset(h.ctx, offsets[i], lease.Fence())
	})
	equalList(h, offsets, h.offsets(metastore.OffsetFilter{}), "groups come back byte for byte, sorted bytewise")
	equalList(h, leases, h.leases(everyLease), "groups come back byte for byte, sorted bytewise")
	for i, name := range awkwardNames {
		rule := fmt.Sprintf("the filter on group %q matches that group alone", name)
		equalList(h, offsets[i:i+1], h.offsets(metastore.OffsetFilter{ConsumerGroup: name}), rule)
		equalList(h, leases[i+1:i+2], h.leases(metastore.LeaseFilter{ConsumerGroup: &name}), rule)
	}
	for _, name := range greedyNames {
		h.ok(h.a.DeleteConsumerGroup(h.ctx, name), "a group of any name can be deleted")
	}
	want := where(offsets, func(o metastore.ConsumerOffset) bool { return !slices.Contains(greedyNames, o.ConsumerGroup) })
	equalList(h, want, h.offsets(metastore.OffsetFilter{}), "deleting a group takes no group of a similar name")
}

// greedyNames are the awkwardNames whose deletion is most likely to take others along.
var greedyNames = []string{"a", "a/", "a%", "a*", "a_b", "..", "\u00e9"}

func anyTextIsAnAgent(h *harness) {
	n := len(awkwardNames)
	topic := h.createTopic(orders, int32(n))
	agents, leases := make([]metastore.AgentInfo, n), make([]metastore.PartitionLease, n)
	for i, name := range awkwardNames {
		agents[i] = h.registered(metastore.AgentInfo{ID: name, Address: name, AvailabilityZone: name, AgentGroup: name})
		leases[i] = h.term(topic, leaderOf(int32(i)), name, 1)
	}
	h.bulk(n, "agents and addresses that differ in any byte are distinct", func(i int) error {
		if err := h.a.RegisterAgent(h.ctx, agents[i]); err != nil {
			return err
		}
		return errOf(h.a.AcquirePartitionLease(h.ctx, leases[i].LeaseKey, agents[i].ID, ttl))
	})
	equalList(h, agents, h.agents(everyAgent), "agents come back byte for byte, sorted bytewise")
	own := leases[slices.Index(awkwardNames, "a")]
	for _, name := range list("A", "a ", "a/") {
		h.held(errOf(h.b.AcquirePartitionLease(h.ctx, own.LeaseKey, name, ttl)), own, "an agent of a similar ID is not the holder")
	}
	for _, name := range greedyNames {
		i := slices.Index(awkwardNames, name)
		rule := fmt.Sprintf("%q matches only itself", name)
		equal(h, agents[i], h.agent(name), rule)
		equalList(h, agents[i:i+1], h.agents(metastore.AgentFilter{AgentGroup: name, AvailabilityZone: name}), rule)
		equalList(h, leases[i:i+1], h.leases(metastore.LeaseFilter{AgentID: name}), rule)
		h.deregister(name)
	}
	equalList(h, where(agents, func(a metastore.AgentInfo) bool { return !slices.Contains(greedyNames, a.ID) }),
		h.agents(everyAgent), "deregistering takes no agent of a similar ID")
	equalList(h, where(leases, func(l metastore.PartitionLease) bool { return !slices.Contains(greedyNames, l.LeaderAgentID) }),
		h.leases(metastore.LeaseFilter{}), "deregistering ends no lease of an agent of a similar ID")
}

func keysNeverCollide(h *harness) {
	h.register(alice)
	h.createTopic("t", 12)
	keys := []metastore.LeaseKey{{Topic: "t", Partition: 11, ConsumerGroup: "g"}, {Topic: "t", Partition: 1, ConsumerGroup: "1g"}}
	// Joined by sep, in one order of the parts or another, some of these spell the same key.
	for _, sep := range list("", ".", "-", "_") {
		h.createTopic("t"+sep+"1", 2)
		h.createTopic("1"+sep+"t", 2)
		keys = append(keys,
			metastore.LeaseKey{Topic: "t" + sep + "1", Partition: 1, ConsumerGroup: "g"},
			metastore.LeaseKey{Topic: "1" + sep + "t", Partition: 1, ConsumerGroup: "g"},
			metastore.LeaseKey{Topic: "t", Partition: 1, ConsumerGroup: "g" + sep + "1"})
		if sep != "" {
			keys = append(keys, metastore.LeaseKey{Topic: "t", Partition: 1, ConsumerGroup: "1" + sep + "g"})
		}
	}
	// Nor may a group's name stand in for leadership.
	for _, group := range list("leader", "_", "~", "null") {
		keys = append(keys, metastore.LeaseKey{Topic: "t", ConsumerGroup: group})
	}
	slices.SortFunc(keys, func(a, b metastore.LeaseKey) int {
		return cmp.Or(cmp.Compare(a.ConsumerGroup, b.ConsumerGroup), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	leases := list(h.acquire(metastore.LeaseKey{Topic: "t"}, alice))
	var offsets []metastore.ConsumerOffset
	for i, key := range keys {
		offsets, leases = append(offsets, h.commit(key, int64(i))), append(leases, h.acquire(key, alice))
	}
	equalList(h, offsets, h.offsets(metastore.OffsetFilter{}), "offsets whose keys differ in any part are distinct")
	require.ElementsMatch(h, leases, h.leases(everyLease), "leases whose keys differ in any part are distinct")
}

func longestValues(h *harness) {
	// Twins that differ in their last byte show a key that was cut short.
	var (
		topics  []metastore.Topic
		agents  []metastore.AgentInfo
		offsets []metastore.ConsumerOffset
		leases  []metastore.PartitionLease
	)
	twins := list("1", "2")
	for _, last := range twins {
		name := text(255, last)
		topics = append(topics, h.createTopic(strings.Repeat("t", 248)+last, 1))
		agents = append(agents, h.heartbeat(metastore.AgentInfo{ID: name, Address: name, AvailabilityZone: name, AgentGroup: name}))
	}
	for i, agent := range agents {
		key := metastore.LeaseKey{Topic: topics[0].Name, ConsumerGroup: strings.Repeat("\x01", 254) + twins[i]}
		lease := h.acquire(key, agent.ID)
		offset := h.offsetAt(key, 1)
		offset.Metadata = text(4096, twins[i])
		h.ok(h.a.CommitOffset(h.ctx, offset, lease.Fence()), "the longest topic, group and metadata fit together")
		offsets, leases = append(offsets, offset), append(leases, h.term(topics[0], key, agent.ID, 1))
	}
	s := segmentOn(metastore.LeaseKey{Topic: topics[0].Name}, 0, 9)
	s.ID, s.Bucket, s.Key = text(255, "i "), text(255, "b "), text(1024, "k ")
	h.addSegments(s, s)
	const rule = "values of the greatest length come back whole"
	h.holds(contents{topics[0], newPartitions(topics[0].Name, 1), list(s), offsets, leases}, rule)
	h.pristine(topics[1], "topics that differ in their last byte are distinct")
	equalList(h, topics, h.topics(), rule)
	equalList(h, agents, h.agents(everyAgent), rule)
}

func mapsComeBack(h *harness) {
	const most = 32 << 10
	awkward, many := map[string]string{"": "empty key", "empty value": "", "n": "1.0", "json": `{"a":null}`, "html": "<&>\u2028", `\u0000`: `\u0000`}, map[string]string{}
	for _, name := range awkwardNames {
		awkward[name] = name
	}
	for i := range most / 8 {
		many[fmt.Sprintf("%07d", i)] = "v"
	}
	for i, m := range []map[string]string{awkward, many, {"": ""}, {"k": strings.Repeat("\x01", most-1)}, {text(most, ""): ""}} {
		name := strconv.Itoa(i)
		h.create(metastore.Topic{Name: name, PartitionCount: 1, Config: m})
		equal(h, m, h.topic(name).Config, "a topic's Config comes back byte for byte")
		h.heartbeat(metastore.AgentInfo{ID: alice, Metadata: m})
		equal(h, m, h.agent(alice).Metadata, "an agent's Metadata comes back byte for byte")
	}
}

func timesAreExact(h *harness) {
	retentions := list[time.Duration](1, inexact, math.MaxInt64)
	for i, at := range list(
		time.UnixMilli(0), time.UnixMilli(-1), time.UnixMilli(-1500), time.UnixMilli(1<<31*1000+1),
		time.Time{}.Add(tick), time.Date(1500, time.March, 1, 0, 0, 0, 7e6, time.UTC), time.Date(9999, time.December, 31, 23, 59, 59, 999e6, time.UTC),
	) {
		at = at.UTC()
		rule := "a time comes back exactly, and only the zero time is filled in: " + at.String()
		want := metastore.Topic{Name: strconv.Itoa(i), PartitionCount: 1, CreatedAt: at, Retention: retentions[i%len(retentions)]}
		want.ID = h.create(want).ID
		equal(h, want, h.topic(want.Name), "Retention is exact to the nanosecond, and "+rule)
		key := metastore.LeaseKey{Topic: want.Name}
		s := segmentOn(key, 0, 0)
		s.CreatedAt = at
		h.addSegments(s)
		equalList(h, list(s), h.segments(key), rule)
		h.heartbeat(metastore.AgentInfo{ID: alice, StartedAt: at})
		h.register(alice)
		equal(h, at, h.agent(alice).StartedAt, rule)
	}
}

func mostPartitions(h *harness) {
	const most = 100_000
	h.setUp(most)
	last := leaderOf(most - 1)
	leading, consuming := h.fill(orders, last.Partition)
	want := newPartitions(orders, most)
	want[last.Partition].HighWatermark = 10
	if got := h.partitions(orders); !slices.Equal(want, got) { // far cheaper than equalList
		equalList(h, want, got, "every partition of the largest topic is listed")
	}
	equalList(h, list(leading, consuming), h.leases(everyLease), "the last partition of the largest topic works like any other")
	equalList(h, list(segmentOn(last, 0, 9)), h.segments(last), "the last partition of the largest topic works like any other")
	equal(h, 0, h.watermark(leaderOf(last.Partition-1<<16)), "partition IDs have more than 16 bits")
	h.deleteTopic(orders)
}

func pastALimit(h *harness) {
	topic := h.setUp(1)
	agents := h.agents(everyAgent)
	create := func(t metastore.Topic) error { return errOf(h.a.CreateTopic(h.ctx, t)) }
	register := func(id string) error { return h.a.RegisterAgent(h.ctx, metastore.AgentInfo{ID: id}) }
	for _, refusal := range []struct {
		what string
		err  error
	}{
		{"a topic name of 250 bytes", create(metastore.Topic{Name: strings.Repeat("t", 250), PartitionCount: 1})},
		{"a topic name with a slash", create(metastore.Topic{Name: "a/b", PartitionCount: 1})},
		{"a topic without partitions", create(metastore.Topic{Name: "t"})},
		{"100,001 partitions", create(metastore.Topic{Name: "t", PartitionCount: 100_001})},
		{"a BaseEpoch above 2^62", create(metastore.Topic{Name: "t", PartitionCount: 1, BaseEpoch: 1<<62 + 1})},
		{"a map above 32 KiB", create(metastore.Topic{Name: "t", PartitionCount: 1, Config: map[string]string{"k": text(32<<10, "")}})},
		{"an agent ID of 256 bytes", register(text(256, ""))},
		{"text with NUL", register("a\x00")},
		{"text that is not UTF-8", register("a\xff")},
		{"a negative watermark", h.a.UpdateHighWatermark(h.ctx, orders, 0, -1, metastore.Unfenced)},
		{"a segment that ends before it begins", h.a.AddSegment(h.ctx, segment(1, 0), metastore.Unfenced)},
		{"a commit without a group", h.a.CommitOffset(h.ctx, h.offsetAt(leader, 1), metastore.Unfenced)},
		{"a TTL below 1 ms", errOf(h.a.AcquirePartitionLease(h.ctx, leader, alice, tick-1))},
		{"a TTL above 24 h", errOf(h.a.AcquirePartitionLease(h.ctx, leader, alice, 24*time.Hour+tick))},
		{"a batch with a duplicate key", errOf(h.a.AcquirePartitionLeases(h.ctx, list(leader, leader), alice, ttl))},
	} {
		h.is(refusal.err, metastore.ErrInvalid, refusal.what+" is invalid")
	}
	h.pristine(topic, "an invalid call writes nothing")
	equalList(h, list(topic), h.topics(), "an invalid call writes nothing")
	equalList(h, agents, h.agents(everyAgent), "an invalid call writes nothing")
}
