package membership

import (
	"cmp"
	"slices"

	"github.com/metastore/metastore/coordinator/internal/plan"
	"github.com/metastore/metastore/internal/member"
)

// seating is a view as the planner takes it.
type seating struct {
	plan.Group
	members   []member.Member // in step with the Group's
	index     map[string]int  // by ID
	contested bool
}

// seat gives each member a place in the plan, except those that may be the earlier runs of another.
//
// A member that has not been heard from since a namesake started may have crashed and been restarted,
// or may be alive. Until it shows which, the two share one place, and its partitions count as the
// newer one's. So a process that keeps crashing ties up its own share and no more.
func (v View) seat() seating {
	s := seating{index: map[string]int{}}
	latest := map[string]int{}
	for _, m := range v.Members {
		latest[m.Name] = max(latest[m.Name], m.Run)
	}
	var earlier []member.Member
	for _, m := range v.Members {
		if m.Run < latest[m.Name] && m.ID != v.Self {
			earlier = append(earlier, m)
			continue
		}
		s.index[m.ID] = len(s.members)
		s.members, s.Members = append(s.members, m), append(s.Members, v.planned(m))
	}
	for _, topic := range v.Topics {
		size := int(topic.PartitionCount)
		s.Topics = append(s.Topics, plan.Topic{Holders: slices.Repeat([]int32{plan.Nobody}, size), Idle: make([]bool, size)})
	}
	for _, pin := range v.Placement.Pins {
		if t, exists := v.topicIndex(pin.Topic); exists && pin.Partition < v.Topics[t].PartitionCount {
			s.Pins = append(s.Pins, plan.Pin{Partition: plan.Partition{Topic: t, Number: pin.Partition}, Name: pin.Name})
		}
	}

	// Each step fills in only what those before it left free, so surer knowledge goes first.
	take := func(p plan.Partition, i int) (taken bool) {
		holder := &s.Topics[p.Topic].Holders[p.Number]
		if taken = *holder == plan.Nobody; taken {
			*holder = int32(i)
		}
		return taken
	}
	var resuming []plan.Partition
	for i, m := range s.members {
		v.partitions(m, holds, func(p plan.Partition) {
			if v.resuming(m, p) {
				resuming = append(resuming, p)
			} else if !take(p, i) {
				s.contested = true
			}
		})
	}
	v.leased(func(p plan.Partition, agentID string) {
		if i, seated := s.index[agentID]; seated && s.members[i].CountsOnly {
			take(p, i)
		}
	})
	for _, p := range resuming {
		take(p, s.index[v.Self])
	}
	heirs := map[string]int{}
	for _, m := range earlier {
		if _, known := heirs[m.Name]; !known {
			heirs[m.Name] = s.heir(m.Name)
		}
		v.partitions(m, holds, func(p plan.Partition) {
			if take(p, heirs[m.Name]) {
				s.Topics[p.Topic].Idle[p.Number] = true
			}
		})
	}
	return s
}

// heir returns the seated member of a name that holds the least, and so is likely the newest.
func (s seating) heir(name string) int {
	heir, least := plan.Nobody, 0
	for i, m := range s.members {
		held := 0
		for _, topic := range m.Topics {
			held += topic.Count
		}
		if m.Name == name && (heir == plan.Nobody || held < least) {
			heir, least = i, held
		}
	}
	return heir
}

func (v View) planned(m member.Member) plan.Member {
	planned := plan.Member{
		Name: m.Name, Weight: cmp.Or(m.Weight, 1), Cap: m.Cap,
		Standby: m.Standby, CoPartitioned: m.CoPartitioned, Stalled: m.Stalled, Drained: v.drained(m),
	}
	for _, topic := range m.Topics {
		if t, exists := v.topicIndex(topic.Name); exists {
			planned.Topics = append(planned.Topics, t)
		}
	}
	v.partitions(m, yields, func(p plan.Partition) { planned.Yields = append(planned.Yields, p) })
	return planned
}
