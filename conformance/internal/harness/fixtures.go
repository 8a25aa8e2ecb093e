package harness

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/metastore/metastore"
)

// The names that most cases use.
const (
	Orders  = "orders"
	Billing = "billing"
	Alice   = "alice"
	Bob     = "bob"
	Carol   = "carol"
	Dave    = "dave"
	Nobody  = ""
)

// The addresses of agents.
const (
	Address      = "node-1:9092"
	OtherAddress = "node-2:9092"
	Home         = "home"
	Office       = "office"
)

const (
	// TTL is no whole number of seconds, and short enough that agents stay live.
	TTL = 10*time.Second + 250*time.Millisecond
	// Tick is the store's resolution.
	Tick = time.Millisecond
	// Inexact is the first integer that a float64 cannot hold.
	Inexact = 1<<53 + 1
)

// The keys of partition 0 of Orders, and the filters that leave nothing out.
var (
	Leader   = LeaderOf(0)
	Consumer = metastore.LeaseKey{Topic: Orders, ConsumerGroup: Billing}

	EveryLease = metastore.LeaseFilter{IncludeEnded: true}
	EveryAgent = metastore.AgentFilter{IncludeStale: true}
)

// LeaderOf returns the key of the leadership of a partition of Orders.
func LeaderOf(partition int32) metastore.LeaseKey {
	return metastore.LeaseKey{Topic: Orders, Partition: partition}
}

// Ended returns a lease as IncludeEnded shows it once it is not live.
func Ended(l metastore.PartitionLease) metastore.PartitionLease {
	return metastore.PartitionLease{LeaseKey: l.LeaseKey, TopicID: l.TopicID, Epoch: l.Epoch}
}

// Segment returns a segment of partition 0 of orders, with every field set.
func Segment(base, end int64) metastore.SegmentInfo {
	id := fmt.Sprintf("%d-%d", base, end)
	return metastore.SegmentInfo{
		ID: id, Topic: Orders, BaseOffset: base, EndOffset: end, RecordCount: 3, SizeBytes: 512,
		Bucket: "logs", Key: "orders/" + id, CreatedAt: Start.Add(-time.Hour),
	}
}

// Padded gives a segment the longest texts. It fills a page sooner, and widens the gap between a statement's check and
// its write.
func Padded(s metastore.SegmentInfo) metastore.SegmentInfo {
	padding := strings.Repeat("x", 1024)
	s.ID, s.Bucket, s.Key = padding[:255], padding[:255], padding
	return s
}

// SegmentOn is Segment on another partition.
func SegmentOn(key metastore.LeaseKey, base, end int64) metastore.SegmentInfo {
	s := Segment(base, end)
	s.Topic, s.Partition = key.Topic, key.Partition
	return s
}

// OffsetAt returns an offset as it reads back if it is committed now.
func (h *Harness) OffsetAt(key metastore.LeaseKey, offset int64) metastore.ConsumerOffset {
	return metastore.ConsumerOffset{
		ConsumerGroup: key.ConsumerGroup, Topic: key.Topic, Partition: key.Partition,
		Offset: offset, Metadata: "at " + strconv.FormatInt(offset, 10), CommittedAt: h.Now(),
	}
}

// SetUp creates orders and registers alice and bob.
func (h *Harness) SetUp(partitions int32) metastore.Topic {
	h.Helper()
	h.Register(Alice, Bob)
	return h.CreateTopic(Orders, partitions)
}

// CreateTopic creates a topic with no retention or configuration.
func (h *Harness) CreateTopic(name string, partitions int32) metastore.Topic {
	h.Helper()
	return h.Create(metastore.Topic{Name: name, PartitionCount: partitions})
}

// Create returns the topic as the store made it.
func (h *Harness) Create(topic metastore.Topic) metastore.Topic {
	h.Helper()
	created, err := h.A.CreateTopic(h.Ctx, topic)
	h.OK(err, "a valid topic with a free name is created")
	return created
}

// DeleteTopic deletes a topic that must exist.
func (h *Harness) DeleteTopic(name string) {
	h.Helper()
	h.OK(h.A.DeleteTopic(h.Ctx, name), "a topic that exists can be deleted")
}

// Register registers agents that have only an ID.
func (h *Harness) Register(ids ...string) {
	h.Helper()
	for _, id := range ids {
		h.Heartbeat(metastore.AgentInfo{ID: id})
	}
}

// Heartbeat registers an agent, and returns it as it reads back if it is new or has a StartedAt.
func (h *Harness) Heartbeat(agent metastore.AgentInfo) metastore.AgentInfo {
	h.Helper()
	h.OK(h.A.RegisterAgent(h.Ctx, agent), "an agent whose address no other live agent holds is registered")
	return h.Registered(agent)
}

// Registered returns an agent as it reads back if it is registered now.
func (h *Harness) Registered(agent metastore.AgentInfo) metastore.AgentInfo {
	agent.LastHeartbeat = h.Now()
	if agent.StartedAt.IsZero() {
		agent.StartedAt = h.Now()
	}
	return agent
}

// Deregister removes an agent, which ends its leases.
func (h *Harness) Deregister(id string) {
	h.Helper()
	h.OK(h.A.DeregisterAgent(h.Ctx, id), "deregistering succeeds, whether or not the agent is there")
}

// Acquire gets or renews a lease for TTL.
func (h *Harness) Acquire(key metastore.LeaseKey, agent string) metastore.PartitionLease {
	h.Helper()
	return h.AcquireFor(key, agent, TTL)
}

// AcquireFor is Acquire with another TTL.
func (h *Harness) AcquireFor(key metastore.LeaseKey, agent string, d time.Duration) metastore.PartitionLease {
	h.Helper()
	lease, err := h.A.AcquirePartitionLease(h.Ctx, key, agent, d)
	h.OK(err, "a registered agent gets a lease that is not live, or is its own")
	return lease
}

// Term returns the lease that a grant made now must be.
func (h *Harness) Term(topic metastore.Topic, key metastore.LeaseKey, agent string, epoch int64) metastore.PartitionLease {
	now := h.Now()
	return metastore.PartitionLease{
		LeaseKey: key, TopicID: topic.ID, LeaderAgentID: agent, Epoch: epoch, AcquiredAt: now, ExpiresAt: now.Add(TTL),
	}
}

// Release ends a term that must be its key's newest.
func (h *Harness) Release(lease metastore.PartitionLease) {
	h.Helper()
	h.OK(h.A.ReleasePartitionLease(h.Ctx, lease), "releasing the newest term succeeds, even if it has ended")
}

// AddSegments adds segments one at a time, unfenced.
func (h *Harness) AddSegments(segments ...metastore.SegmentInfo) {
	h.Helper()
	for _, s := range segments {
		h.OK(h.A.AddSegment(h.Ctx, s, metastore.Unfenced), "a segment that overlaps none on its partition is added")
	}
}

// Commit commits an offset unfenced, and returns it as it reads back.
func (h *Harness) Commit(key metastore.LeaseKey, at int64) metastore.ConsumerOffset {
	h.Helper()
	offset := h.OffsetAt(key, at)
	h.OK(h.A.CommitOffset(h.Ctx, offset, metastore.Unfenced), "an unfenced commit on a partition that exists succeeds")
	return offset
}

// Raise raises a watermark, unfenced.
func (h *Harness) Raise(key metastore.LeaseKey, to int64) {
	h.Helper()
	h.OK(h.A.UpdateHighWatermark(h.Ctx, key.Topic, key.Partition, to, metastore.Unfenced),
		"an unfenced watermark update on a partition that exists succeeds")
}

// Fill gives a partition a watermark, a segment, an offset and two leases of alice's.
func (h *Harness) Fill(topic string, partition int32) (leading, consuming metastore.PartitionLease) {
	h.Helper()
	key := metastore.LeaseKey{Topic: topic, Partition: partition}
	h.Raise(key, 10)
	h.AddSegments(SegmentOn(key, 0, 9))
	leading = h.Acquire(key, Alice)
	key.ConsumerGroup = Billing
	h.Commit(key, 5)
	return leading, h.Acquire(key, Alice)
}

// Ending is a way in which a term stops being live. It leaves the holder registered.
type Ending struct {
	Name string
	End  func(*Harness, metastore.PartitionLease)
}

// Endings are all the ways in which a term can end while its topic stays.
var Endings = []Ending{
	{"expiry", func(h *Harness, l metastore.PartitionLease) { h.Advance(max(0, l.ExpiresAt.Sub(h.Now()))) }},
	{"release", (*Harness).Release},
	{"deregistration", func(h *Harness, l metastore.PartitionLease) {
		h.Deregister(l.LeaderAgentID)
		h.Register(l.LeaderAgentID)
	}},
}

// AgentAt returns an agent that has an address.
func AgentAt(id, address string) metastore.AgentInfo {
	return metastore.AgentInfo{ID: id, Address: address}
}

// AcquireAll acquires keys in one batch, and returns the leases that it got.
func (h *Harness) AcquireAll(keys []metastore.LeaseKey, agent string) []metastore.PartitionLease {
	h.Helper()
	leases, err := h.A.AcquirePartitionLeases(h.Ctx, keys, agent, TTL)
	h.OK(err, fmt.Sprintf("a registered agent's batch of %d keys succeeds, whoever holds them", len(keys)))
	return leases
}

// AcquireInTime makes an acquire with a short TTL on the store's own clock. One that is held up for
// longer than its TTL may rightly be ErrUnavailable, and is made again with twice the TTL. It returns
// the TTL that was granted, once no more than short is left of it.
func (h *Harness) AcquireInTime(short time.Duration, acquire func(ttl time.Duration) error) (time.Duration, error) {
	for d := short; ; d *= 2 {
		began := time.Now()
		if err := acquire(d); !errors.Is(err, metastore.ErrUnavailable) || time.Since(began) < d-Tick {
			h.Sleep(d - short)
			return d, err
		}
		h.Sleep(d) // so that the next try is no renewal
	}
}

// AppendSegments appends segments in turn, unfenced.
func (h *Harness) AppendSegments(segments ...metastore.SegmentInfo) {
	h.Helper()
	for _, s := range segments {
		h.OK(h.A.AppendSegment(h.Ctx, s, metastore.Unfenced),
			"a segment that starts at the watermark, or is stored already, is appended")
	}
}

// Replace merges stored segments, and returns the merged one.
func (h *Harness) Replace(old ...metastore.SegmentInfo) metastore.SegmentInfo {
	h.Helper()
	merged := MergerOf(old)
	h.OK(h.A.ReplaceSegments(h.Ctx, old, merged, metastore.Unfenced),
		fmt.Sprintf("%d stored neighbours are replaced", len(old)))
	return merged
}

// Trim returns how many segments it deleted.
func (h *Harness) Trim(key metastore.LeaseKey, before int64) int {
	h.Helper()
	n, err := h.A.DeleteSegmentsBefore(h.Ctx, key.Topic, key.Partition, before, metastore.Unfenced)
	h.OK(err, "segments can be deleted")
	return n
}

// Neighbours returns n segments of ten offsets each, from base on.
func Neighbours(key metastore.LeaseKey, base int64, n int) []metastore.SegmentInfo {
	all := make([]metastore.SegmentInfo, n)
	for i := range all {
		all[i] = SegmentOn(key, base+int64(i)*10, base+int64(i)*10+9)
	}
	return all
}

// MergerOf returns a segment that spans others, and differs from each in every field that it can.
func MergerOf(old []metastore.SegmentInfo) metastore.SegmentInfo {
	first, last := old[0], old[len(old)-1]
	merged := SegmentOn(metastore.LeaseKey{Topic: first.Topic, Partition: first.Partition}, first.BaseOffset,
		last.EndOffset)
	merged.ID, merged.Bucket, merged.Key = "merged-"+merged.ID, "compacted", merged.Key+".merged"
	merged.RecordCount, merged.SizeBytes, merged.CreatedAt = last.RecordCount+1, last.SizeBytes+1, Start.Add(-time.Minute)
	return merged
}

// Dated returns a segment with another CreatedAt.
func Dated(s metastore.SegmentInfo, at time.Time) metastore.SegmentInfo {
	s.CreatedAt = at
	return s
}

// FillLog appends, adds, replaces and trims on a new partition.
func (h *Harness) FillLog(key metastore.LeaseKey) PartitionLog {
	h.Helper()
	all, added := Neighbours(key, 0, 5), SegmentOn(key, 60, 69)
	h.AppendSegments(all...)
	h.AddSegments(added)
	merged := h.Replace(all[1:3]...)
	h.Trim(key, 10)
	return PartitionLog{10, 50, List(merged, all[3], all[4], added)}
}

// Pin pins a partition to a name, or with "" unpins it.
func (h *Harness) Pin(topic, group string, partition int32, name string) metastore.Pin {
	h.Helper()
	key := metastore.LeaseKey{Topic: topic, Partition: partition, ConsumerGroup: group}
	h.OK(h.A.SetPin(h.Ctx, key, name), "a partition that exists can be pinned and unpinned")
	return metastore.Pin{LeaseKey: key, Name: name}
}

// Reopen closes every handle, and opens A and B on the injected clock.
func (h *Harness) Reopen() {
	h.Helper()
	h.Connect(metastore.WithClock(h.Now))
}

// AddSpread adds segments with gaps, out of order, whose offsets sort differently as text.
func AddSpread(h *Harness) []metastore.SegmentInfo {
	h.Helper()
	all := List(Segment(2, 8), Segment(9, 9), Segment(10, 19), Segment(30, 99), Segment(100, 1000))
	h.AddSegments(all[3], all[0], all[4], all[2], all[1])
	return all
}

// Beat returns the Metadata of a session's heartbeat.
func Beat(session string, sequence int64) map[string]string {
	return map[string]string{
		metastore.SessionKey: metastore.Session{ID: session, Sequence: sequence}.String(), fmt.Sprint("only in ", sequence): "é \"'\\%_\n",
	}
}

// TryUpdate skips the case on a backend that is no TopicUpdater.
func (h *Harness) TryUpdate(update metastore.TopicUpdate) (metastore.Topic, error) {
	h.Helper()
	h.Needs(TopicUpdater)
	return h.A.UpdateTopic(h.Ctx, Orders, update)
}

// Update requires that an update of Orders returns and stores want.
func (h *Harness) Update(update metastore.TopicUpdate, want metastore.Topic, rule string) {
	h.Helper()
	got, err := h.TryUpdate(update)
	h.OK(err, rule)
	Equal(h, want, got, rule+", in the topic returned")
	Equal(h, want, h.Topic(Orders), rule+", in the topic stored")
}
