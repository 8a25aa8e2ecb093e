package membership

import (
	"cmp"
	"slices"

	"github.com/metastore/metastore/coordinator/internal/plan"
	"github.com/metastore/metastore/internal/member"
)

// judgeAsReleased shares the group as the first release does: evenly, by counts, among the members
// that are not aside. It is never settled, since that release sends no notifications.
func (v View) judgeAsReleased() Verdict {
	self := v.Members[slices.IndexFunc(v.Members, func(m member.Member) bool { return m.ID == v.Self })]
	aside := v.mustStandAside(self)
	var sharing, standing []member.Member
	for _, m := range v.Members {
		if m.ID == v.Self && aside || m.ID != v.Self && m.Aside {
			standing = append(standing, m)
		} else {
			sharing = append(sharing, m)
		}
	}
	var verdict Verdict
	if aside {
		verdict = v.leftover(sharing, standing).judge()
	} else {
		verdict = v.shareAsReleased(self, sharing)
	}
	verdict.Aside, verdict.Settled, verdict.Unhonoured = aside, false, v.unhonouredAsReleased()
	return verdict
}

// mustStandAside reports whether an even share could break one of a member's settings. It does not
// depend on who else stands aside, so that no two members can take turns at it.
func (v View) mustStandAside(m member.Member) bool {
	planned := v.planned(m)
	if planned.Drained || m.Standby || m.Stalled || m.CoPartitioned && len(planned.Topics) > 1 {
		return true
	}
	if m.Cap == 0 {
		return false
	}
	partitions, takers := 0, 1
	for _, t := range planned.Topics {
		partitions += int(v.Topics[t].PartitionCount)
	}
	for _, other := range v.Members {
		if !slices.Equal(v.planned(other).Topics, planned.Topics) {
			return m.Cap < partitions
		}
		if other.ID != m.ID && other.Cap == 0 && !v.mustStandAside(other) {
			takers++
		}
	}
	return m.Cap*takers < partitions
}

// leftover returns the view of the members that stand aside, on the topics that no other names.
func (v View) leftover(sharing, standing []member.Member) View {
	taken := func(topic member.Topic) bool {
		_, exists := v.topicIndex(topic.Name)
		return exists && slices.ContainsFunc(sharing, func(m member.Member) bool { return m.Names(topic.Name) })
	}
	v.Members = nil
	for _, m := range standing {
		if m.CoPartitioned && slices.ContainsFunc(m.Topics, taken) {
			m.Topics = nil
		}
		m.Topics = slices.DeleteFunc(slices.Clone(m.Topics), taken)
		v.Members = append(v.Members, m)
	}
	return v
}

func (v View) shareAsReleased(self member.Member, sharing []member.Member) (verdict Verdict) {
	counts, index := make(plan.Counts, len(sharing)), map[string]int{}
	for i, m := range sharing {
		counts[i], index[m.ID] = map[int]int{}, i
		for _, topic := range m.Topics {
			if t, exists := v.topicIndex(topic.Name); exists {
				if counts[i][t] = topic.Count; v.LeasesListed {
					counts[i][t] = 0
				}
			}
		}
	}
	holders := map[plan.Partition]string{}
	v.leased(func(p plan.Partition, agentID string) {
		if i, sharing := index[agentID]; sharing {
			if _, names := counts[i][p.Topic]; names {
				counts[i][p.Topic]++
			}
		}
		holders[p] = agentID
	})
	working := map[int][]plan.Partition{}
	v.partitions(self, holds, func(p plan.Partition) {
		if v.resuming(self, p) {
			verdict.NeedsLeases = !v.LeasesListed
			if cmp.Or(holders[p], v.Self) != v.Self {
				return
			}
		}
		working[p.Topic], holders[p] = append(working[p.Topic], p), v.Self
	})
	sizes := make([]int, len(v.Topics))
	for t, topic := range v.Topics {
		sizes[t] = int(topic.PartitionCount)
	}
	for _, pool := range plan.AsReleased(counts, sizes) {
		i := slices.Index(pool.Members, index[v.Self])
		if i < 0 {
			continue
		}
		var mine, free []plan.Partition
		for _, t := range pool.Topics {
			mine = append(mine, working[t]...)
			for n := range v.Topics[t].PartitionCount {
				if p := (plan.Partition{Topic: t, Number: n}); v.LeasesListed && holders[p] == "" {
					free = append(free, p)
				}
			}
		}
		verdict.NeedsLeases = verdict.NeedsLeases || !v.LeasesListed && len(mine) < pool.Shares[i]
		verdict.Target = append(verdict.Target, pool.Choose(i, mine, free)...)
	}
	slices.SortFunc(verdict.Target, func(a, b plan.Partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Number, b.Number))
	})
	return verdict
}
