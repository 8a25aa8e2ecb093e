// Package history runs concurrent clients against a store, records what they saw, and has Porcupine
// decide whether the contract allows it.
//
// A history covers one topic and three lease keys, each with the data that its fence guards. On a
// LogKeeper, that of one key is a log. The handles run on a [Clock] that the workload moves, so every
// expiry is judged exactly.
package history

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/metastore/metastore"
)

// Tick is a reading of a Clock, in seconds.
type Tick int64

var origin = time.Date(2041, time.March, 4, 5, 6, 7, 89e6, time.UTC)

// Clock is the time on all handles of one history. Pass its Now to metastore.WithClock.
type Clock struct{ ticks atomic.Int64 }

// Now yields, because backends tend to read the clock between a check and its write.
func (c *Clock) Now() time.Time {
	now := origin.Add(time.Duration(c.read()) * time.Second)
	runtime.Gosched()
	return now
}

// Set lets a clock in another process follow the workload's.
func (c *Clock) Set(t Tick) { c.ticks.Store(int64(t)) }

func (c *Clock) read() Tick     { return Tick(c.ticks.Load()) }
func (c *Clock) advance(d Tick) { c.ticks.Add(int64(d)) }

// tickOf gives -1, which no model state holds, for a time that the clock never showed.
func tickOf(t time.Time) Tick {
	if since := t.Sub(origin); since%time.Second == 0 {
		return Tick(since / time.Second)
	}
	return -1
}

// The keys are the leaderships of two partitions, and a group's lease on the first.
const (
	keyCount = 3
	groupKey = 2
	group    = "readers"
	// A partition has room for a few segments, at fixed offsets.
	slotCount = 3
	slotWidth = 10
)

func leaseKey(topic string, key int) metastore.LeaseKey {
	if key == groupKey {
		return metastore.LeaseKey{Topic: topic, ConsumerGroup: group}
	}
	return metastore.LeaseKey{Topic: topic, Partition: int32(key)}
}

// Method names a method of the store.
type Method string

const (
	acquire        Method = "AcquirePartitionLease"
	acquireBatch   Method = "AcquirePartitionLeases"
	release        Method = "ReleasePartitionLease"
	register       Method = "RegisterAgent"
	deregister     Method = "DeregisterAgent"
	setWatermark   Method = "UpdateHighWatermark"
	addSegment     Method = "AddSegment"
	deleteSegments Method = "DeleteSegmentsBefore"
	commitOffset   Method = "CommitOffset"
	getLease       Method = "GetPartitionLease"
	listLeases     Method = "ListPartitionLeases"
	getWatermark   Method = "GetPartition"
	listSegments   Method = "ListSegments"
	getOffset      Method = "GetCommittedOffset"
)

// Writes reports whether the method can change the store.
func (m Method) Writes() bool {
	return !slices.Contains([]Method{getLease, listLeases, getWatermark, listSegments, getOffset, listLog, findSegment, getStart, checkTrimmed}, m)
}

func (m Method) fenced() bool {
	return m == setWatermark || m == addSegment || m == deleteSegments || m == commitOffset || m.writesLog()
}

func (m Method) writesLog() bool { return m == appendSegment || m == replaceSegments || m == trimLog }

// Call is a request. It and its Result survive JSON, so another process can make it.
type Call struct {
	Method         Method
	Topic, TopicID string
	Key, Agent     int
	// Epoch is that of the fence, or of the term to release.
	Epoch int64
	// Value is the watermark, the offset or the segment's label.
	Value int64
	// Slot is the segment to add, or the first to keep.
	Slot int
	// Segment is the one to append or to merge Old into, the offsets to trim, or in its Base the offset to find.
	Segment Segment
	Old     []Segment
	TTL     Tick
	// Clock is the time as the call began.
	Clock Tick
}

// Outcome is how a call ended.
type Outcome string

const (
	succeeded Outcome = "ok"
	notFound  Outcome = "ErrNotFound"
	fenced    Outcome = "ErrFenced"
	conflict  Outcome = "ErrConflict"
	// forbidden is an error or a reply that no state of the store explains.
	forbidden Outcome = "forbidden"
	// Unknown is the outcome of a call that may have applied, or may yet.
	Unknown Outcome = "unknown"
)

// Term is a lease as a call returned it. One that is not live has only its Epoch.
type Term struct {
	Epoch             int64
	Live              bool
	Agent             int
	Acquired, Expires Tick
}

// Result is what a call returned.
type Result struct {
	Outcome Outcome
	Error   string
	Terms   [keyCount]Term
	// Value is the watermark, the offset, the start offset or the number of segments deleted.
	Value int64
	// Segments holds each slot's label, or 0.
	Segments [slotCount]int64
	// Log holds the segments that were read from the log.
	Log []Segment
}

// Handle makes calls on a store.
type Handle func(context.Context, Call) Result

// Direct returns the Handle of a store in this process.
func Direct(store *metastore.Store) Handle {
	return func(ctx context.Context, c Call) (r Result) {
		err := c.run(ctx, store, &r)
		if r.Outcome = outcomeOf(ctx, err); err != nil {
			r.Error = err.Error()
		}
		return r
	}
}

func outcomeOf(ctx context.Context, err error) Outcome {
	switch {
	case err == nil:
		return succeeded
	case errors.Is(err, metastore.ErrUnavailable), ctx.Err() != nil && errors.Is(err, ctx.Err()):
		return Unknown
	case errors.Is(err, metastore.ErrNotFound):
		return notFound
	case errors.Is(err, metastore.ErrFenced):
		return fenced
	case errors.Is(err, metastore.ErrConflict):
		return conflict
	}
	return forbidden
}

func agentID(topic string, agent int) string { return topic + "-" + strconv.Itoa(agent) }

func (c Call) run(ctx context.Context, s *metastore.Store, r *Result) error {
	key, agent, ttl := leaseKey(c.Topic, c.Key), agentID(c.Topic, c.Agent), time.Duration(c.TTL)*time.Second
	term := metastore.PartitionLease{LeaseKey: key, TopicID: c.TopicID, Epoch: c.Epoch}
	switch c.Method {
	case acquire:
		lease, err := s.AcquirePartitionLease(ctx, key, agent, ttl)
		if held, ok := errors.AsType[*metastore.LeaseHeldError](err); ok {
			return c.noteLeases(r, err, held.Lease)
		} else if err != nil {
			return err
		}
		return c.noteLeases(r, nil, lease)
	case acquireBatch:
		keys := make([]metastore.LeaseKey, keyCount)
		for i := range keys { // in an order that differs between callers
			keys[i] = leaseKey(c.Topic, (c.Key+i)%keyCount)
		}
		leases, err := s.AcquirePartitionLeases(ctx, keys, agent, ttl)
		return c.noteLeases(r, err, leases...)
	case release:
		return s.ReleasePartitionLease(ctx, term)
	case register:
		return s.RegisterAgent(ctx, metastore.AgentInfo{ID: agent})
	case deregister:
		return s.DeregisterAgent(ctx, agent)
	case setWatermark:
		return s.UpdateHighWatermark(ctx, c.Topic, key.Partition, c.Value, term.Fence())
	case addSegment:
		base := int64(c.Slot * slotWidth)
		return s.AddSegment(ctx, metastore.SegmentInfo{
			Topic: c.Topic, Partition: key.Partition, BaseOffset: base, EndOffset: base + slotWidth - 1, SizeBytes: c.Value,
		}, term.Fence())
	case deleteSegments:
		count, err := s.DeleteSegmentsBefore(ctx, c.Topic, key.Partition, int64(c.Slot*slotWidth), term.Fence())
		r.Value = int64(count)
		return err
	case commitOffset:
		return s.CommitOffset(ctx, metastore.ConsumerOffset{ConsumerGroup: group, Topic: c.Topic, Offset: c.Value}, term.Fence())
	case getLease:
		lease, err := s.GetPartitionLease(ctx, key)
		if err != nil {
			return err
		}
		return c.noteLeases(r, nil, lease)
	case listLeases:
		leases, err := s.ListPartitionLeases(ctx, metastore.LeaseFilter{Topic: c.Topic, IncludeEnded: true})
		return c.noteLeases(r, err, leases...)
	case getWatermark:
		partition, err := s.GetPartition(ctx, c.Topic, key.Partition)
		r.Value = partition.HighWatermark
		return err
	case listSegments:
		segments, err := s.ListSegments(ctx, c.Topic, key.Partition, 0, 0)
		for _, segment := range segments {
			slot := segment.BaseOffset / slotWidth
			if slot < 0 || slot >= slotCount || r.Segments[slot] != 0 {
				return fmt.Errorf("it lists a segment that overlaps another or was never added: %+v", segment)
			}
			r.Segments[slot] = segment.SizeBytes
		}
		return err
	case getOffset:
		offset, err := s.GetCommittedOffset(ctx, group, c.Topic, 0)
		r.Value = offset.Offset
		return err
	}
	return c.runOnLog(ctx, s, term.Fence(), r)
}

// noteLeases puts leases into a result, and passes the call's error on unless one is a stranger.
func (c Call) noteLeases(r *Result, err error, leases ...metastore.PartitionLease) error {
	for _, l := range leases {
		key := find(keyCount, func(key int) bool { return leaseKey(c.Topic, key) == l.LeaseKey })
		if key < 0 || l.TopicID != c.TopicID || l.Epoch < 1 || r.Terms[key].Epoch != 0 {
			return fmt.Errorf("it returns a lease twice, or one that was never granted: %+v", l)
		}
		r.Terms[key] = Term{Epoch: l.Epoch}
		if l.LeaderAgentID != "" {
			agent := find(maxAgents, func(agent int) bool { return agentID(c.Topic, agent) == l.LeaderAgentID })
			r.Terms[key] = Term{l.Epoch, true, agent, tickOf(l.AcquiredAt), tickOf(l.ExpiresAt)}
		}
	}
	return err
}

func find(count int, matches func(int) bool) int {
	for i := range count {
		if matches(i) {
			return i
		}
	}
	return -1
}
