package faults

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/conformance/internal/records"
	"github.com/metastore/metastore/internal/conformance/proxy"
)

// LeakCases look for connections, goroutines and keys that pile up.
var LeakCases = []Case{
	{Name: "CloseLeavesNoConnections", Demand: Busy, Check: closeLeavesNoConnections},
	{Name: "CloseLeavesNoGoroutines", Check: closeLeavesNoGoroutines},
	{Name: "DeleteTopicLeavesNoKeys", Check: deleteTopicLeavesNoKeys},
	{Name: "CompactionLeavesNoKeys", Check: With(LogKeeper, compactionLeavesNoKeys)},
	{Name: "DeregisterAgentLeavesNoKeys", Check: deregisterLeavesNoKeys},
	{Name: "EmptyTokenLeavesNoKeys", Check: records.WithNotifications(emptyTokenLeavesNoKeys)},
}

// leavesNothing requires that what a cycle leaves behind does not grow with the cycles. What stays
// once, or up to a bound, is no leak: it may belong to the process, as a shared pool does.
func leavesNothing(h *Harness, rule string, cycle func(), count func() int, describe func() string) {
	h.Helper()
	const batches, cycles = 3, 3
	h.Watchdog.Allow(h.Config.Waits.Settling)
	cycle()
	if h.HoldsWithin(time.Second, func() bool { return count() == 0 }) {
		return
	}
	first := count()
	for range batches {
		before := count()
		for range cycles {
			cycle()
		}
		if h.HoldsWithin(time.Second, func() bool { return count() < before+cycles }) {
			return
		}
	}
	if !h.HoldsWithin(h.Config.Waits.Settling, func() bool { return count() < first+batches*cycles }) {
		h.Errorf("%s\nbut there were %d after one time, and %d after %d times%s", rule, first, count(),
			1+batches*cycles, describe())
		h.FailNow()
	}
}

// useAndClose returns a cycle that opens a handle, makes every call, and closes it. within surrounds
// all that the handle does. If the DSN leads through a proxy p, each call is also cancelled midway.
func (e *exercises) useAndClose(dsn string, p *proxy.Proxy, within func(context.Context, func(context.Context))) func() {
	return func() {
		all := prepareAll(e.Harness, slices.Concat(e.readsAndWrites(), e.refusals))
		within(e.Ctx, func(ctx context.Context) {
			s, err := e.OpenBriefly(ctx, dsn)
			e.OK(err, "the store opens, however many handles it has")
			defer e.Close(s)
			if p != nil { // first, so that the pool is in use again by the time of Close
				for _, x := range Where(all, func(x namedExercise) bool { return x.refusal == nil }) {
					cancelMidway(ctx, p, s, x.Exercise)
				}
			}
			e.OK(InParallel(len(all), FewestWorkers, func(i int) error {
				_ = all[i].Call(ctx, s) // other cases judge the answers
				return nil
			}), "a backend does not panic")
			if e.Has(Notifier) {
				_, _ = s.AwaitNotification(ctx, records.Channel, "", 10*time.Millisecond) // a wait that lasts its time
			}
		})
	}
}

// cancelMidway holds a call's first request, and cancels the call. Other cases judge its answer.
func cancelMidway(ctx context.Context, p *proxy.Proxy, s *metastore.Store, x Exercise) {
	_, _ = s.GetAgent(ctx, Alice) // replaces the connection that the last call gave up
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	returned := make(chan struct{})
	defer close(returned)
	p.Intercept(func(c proxy.Chunk) {
		if !c.Reply {
			cancel()
			ClosedWithin(returned, shortDeadline)
		}
	})
	defer p.Intercept(nil)
	<-x.begin(ctx, s).Done
}

func closeLeavesNoConnections(h *Harness) {
	p, dsn := h.NeedProxy()
	cycle := newExercises(h).useAndClose(dsn, p, func(ctx context.Context, run func(context.Context)) { run(ctx) })
	leavesNothing(h, "a handle that is opened, used and closed leaves no connections, not even those of cancelled calls", cycle,
		func() int { return len(p.Conns()) }, func() string { return "" })
}

func closeLeavesNoGoroutines(h *Harness) {
	ours := NewLabel()
	leavesNothing(h, "a handle that is opened, used and closed leaves no goroutines",
		newExercises(h).useAndClose(h.DSN, nil, ours.Do),
		func() (n int) {
			for _, g := range ours.Goroutines() {
				n += g.Count
			}
			return n
		},
		func() string {
			left := ours.Goroutines()
			if len(left) == 0 {
				return ""
			}
			most := slices.MaxFunc(left, func(a, b Goroutines) int { return cmp.Compare(a.Count, b.Count) })
			return fmt.Sprintf(". %d of them are in\n\t%s", most.Count, strings.ReplaceAll(most.Stack, "\n", "\n\t"))
		})
}

// leavesNoKeys requires that writing and deleting, again and with more data, leaves fewer new keys
// than there were repeats. What the first time leaves, such as a marker for a name, may stay.
func leavesNoKeys(h *Harness, rule string, write func(round int), remove func(round int)) {
	h.Helper()
	const repeats = 5
	write(0)
	remove(0)
	first, most := h.CountKeys(), 0
	for round := 1; round <= repeats; round++ {
		write(round)
		most = max(most, h.CountKeys())
		remove(round)
	}
	if most <= first {
		h.NotChecked("the count that WithKeyCount gives does not rise when data is written")
	}
	if !h.HoldsWithin(h.Config.Waits.Settling, func() bool { return h.CountKeys() < first+repeats }) {
		h.Errorf("%s\nbut the store held %d keys after one time, and %d after %d times", rule, first, h.CountKeys(),
			1+repeats)
		h.FailNow()
	}
}

func needKeyCount(h *Harness) {
	if h.Config.KeyCount == nil {
		h.NotChecked("the suite cannot see the server's keys without the option WithKeyCount")
	}
}

func deleteTopicLeavesNoKeys(h *Harness) {
	needKeyCount(h)
	h.Register(Alice)
	leavesNoKeys(h, "a topic that is created, filled and deleted leaves no keys", func(round int) {
		h.CreateTopic(Orders, int32(round+2))
		h.Fill(Orders, int32(round))
		if h.Has(LogKeeper) {
			h.FillLog(LeaderOf(int32(round + 1)))
		}
		key := metastore.LeaseKey{Topic: Orders, ConsumerGroup: "group-" + strconv.Itoa(round)}
		h.Commit(key, 1)
		h.Release(h.Acquire(key, Alice))
	}, func(int) { h.DeleteTopic(Orders) })
}

func compactionLeavesNoKeys(h *Harness) {
	needKeyCount(h)
	h.CreateTopic(Orders, 1)
	batch := func(round int) []metastore.SegmentInfo { return Neighbours(Leader, int64(round)*30, 3) }
	leavesNoKeys(h, "segments that are appended, replaced and trimmed leave no keys", func(round int) {
		h.AppendSegments(batch(round)...)
	}, func(round int) { h.Trim(Leader, h.Replace(batch(round)...).EndOffset+1) })
}

func deregisterLeavesNoKeys(h *Harness) {
	needKeyCount(h)
	h.CreateTopic(Orders, 1)
	id := func(round int) string { return "agent-" + strconv.Itoa(round) } // as processes take a new ID at each start
	leavesNoKeys(h, "an agent that registers, takes leases and deregisters leaves no keys but the leases' own",
		func(round int) {
			for _, port := range List(":1", ":2") {
				h.Advance(Tick)
				h.Heartbeat(metastore.AgentInfo{ID: id(round), Address: id(round) + port, AgentGroup: id(round),
					AvailabilityZone: id(round)})
			}
			h.Acquire(Leader, id(round))
			h.Acquire(Consumer, id(round))
		}, func(round int) { h.Deregister(id(round)) })
}

func emptyTokenLeavesNoKeys(h *Harness) {
	needKeyCount(h)
	send := func(token string) func(int) {
		return func(round int) {
			h.OK(h.A.Notify(h.Ctx, records.AwkwardChannels[round], token), "a notification is sent")
		}
	}
	leavesNoKeys(h, "a channel whose token is made empty leaves no keys", send("news"), send(""))
}
