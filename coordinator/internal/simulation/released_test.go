package simulation

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/plan"
)

// releasedMember is a model of a member of the first release, which reads only that release's keys
// and makes each poll in one step. The release's own code runs beside today's in the process tests.
type releasedMember struct {
	w      *world
	id     string
	topics []string
	ttl    time.Duration
	beat   int
	held   []metastore.PartitionLease
}

func (w *world) startReleased(ttl time.Duration, topics ...string) *releasedMember {
	w.made++
	r := &releasedMember{w: w, id: fmt.Sprintf("n%03d-released", w.made*37%1000), topics: topics, ttl: ttl}
	w.released = append(w.released, r)
	w.note(r.id, "starts")
	var each func()
	each = func() {
		if slices.Contains(w.released, r) {
			r.poll()
			w.checkSafety()
			w.after(poll, each)
		}
	}
	r.heartbeat()
	w.after(poll/8, each)
	return r
}

func (r *releasedMember) end(cleanly bool) {
	r.w.note(r.id, "ends")
	r.w.released = slices.DeleteFunc(r.w.released, func(other *releasedMember) bool { return other == r })
	if cleanly {
		require.NoError(r.w.t, r.w.store.DeregisterAgent(ctx, r.id))
	}
}

func (r *releasedMember) heartbeat() {
	var counts []string
	for _, topic := range r.topics {
		others := slices.DeleteFunc(slices.Clone(r.held), func(l metastore.PartitionLease) bool { return l.Topic == topic })
		counts = append(counts, fmt.Sprint(topic, ":", len(r.held)-len(others)))
	}
	r.beat++
	require.NoError(r.w.t, r.w.store.RegisterAgent(ctx, metastore.AgentInfo{ID: r.id, Metadata: map[string]string{
		"coordinator.name": strings.TrimSuffix(r.id, "-released"), "coordinator.group": group, "coordinator.topics": strings.Join(counts, ","),
		"coordinator.silence": fmt.Sprint(min(r.ttl, time.Minute).Milliseconds()), "coordinator.beat": fmt.Sprint(r.beat),
	}}))
}

func (r *releasedMember) poll() {
	w := r.w
	agents, _ := w.store.ListAgents(ctx, metastore.AgentFilter{IncludeStale: true})
	topics, _ := w.store.ListTopics(ctx)
	leases := w.leases()
	var (
		sizes  []int
		counts plan.Counts
		self   int
	)
	for _, topic := range topics {
		sizes = append(sizes, int(topic.PartitionCount))
	}
	for _, agent := range agents {
		silence, _ := strconv.Atoi(agent.Metadata["coordinator.silence"])
		if agent.ID == r.id {
			self = len(counts)
		} else if agent.Metadata["coordinator.leaving"] != "" || dayBreak.Add(w.now).Sub(agent.LastHeartbeat).Milliseconds() >= int64(silence) {
			continue
		}
		held := map[int]int{}
		for entry := range strings.SplitSeq(agent.Metadata["coordinator.topics"], ",") {
			name, count, _ := strings.Cut(entry, ":")
			if t := slices.IndexFunc(topics, func(t metastore.Topic) bool { return t.Name == name }); t >= 0 {
				held[t], _ = strconv.Atoi(count)
			}
		}
		counts = append(counts, held)
	}
	key := func(p plan.Partition) metastore.LeaseKey {
		return metastore.LeaseKey{Topic: topics[p.Topic].Name, Partition: p.Number, ConsumerGroup: group}
	}
	before := r.held
	r.held = nil
	for _, pool := range plan.AsReleased(counts, sizes) {
		i := slices.Index(pool.Members, self)
		if i < 0 {
			continue
		}
		var mine, free []plan.Partition
		for _, t := range pool.Topics {
			for n := range topics[t].PartitionCount {
				if p := (plan.Partition{Topic: t, Number: n}); leases[key(p)].LeaderAgentID == r.id {
					mine = append(mine, p)
				} else if leases[key(p)].LeaderAgentID == "" {
					free = append(free, p)
				}
			}
		}
		for _, p := range pool.Choose(i, mine, free) {
			lease, err := w.store.AcquirePartitionLease(ctx, key(p), r.id, r.ttl)
			require.NoError(w.t, err)
			if r.held = append(r.held, lease); leases[key(p)].LeaderAgentID != r.id {
				w.starts++
			}
		}
	}
	for _, lease := range before {
		if !slices.ContainsFunc(r.held, func(l metastore.PartitionLease) bool { return l.Fence() == lease.Fence() }) {
			_ = w.store.ReleasePartitionLease(ctx, lease) // its topic may be gone
		}
	}
	r.heartbeat()
}
