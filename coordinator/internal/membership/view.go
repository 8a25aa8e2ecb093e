package membership

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/plan"
	"github.com/metastore/metastore/internal/member"
)

// View is what a member knows of its group at one moment. It shares nothing that changes.
type View struct {
	// Members are those that are present and not leaving, in order of ID, with this one among them.
	Members []member.Member
	Self    string
	// Resuming are the keys in this member's Holds that it has lost and means to take again.
	Resuming map[metastore.LeaseKey]bool
	// Topics are those that any member names and that exist, in order of name.
	Topics    []metastore.Topic
	Placement metastore.Placement
	// Leases are the group's live leases, if they were listed.
	Leases       []metastore.PartitionLease
	LeasesListed bool
}

// Verdict is what a view asks of this member.
type Verdict struct {
	// NeedsLeases means that nothing else is decided until the view has the leases.
	NeedsLeases bool
	// Target are the partitions that the member should own, in order of topic and number.
	Target []plan.Partition
	// Aside means that it must stay out of the first release's sharing.
	Aside bool
	// Settled means that every member has just what it should, so that none need look again soon.
	Settled bool
	// Contested means that two members announce one partition, so one announcement is out of date.
	Contested bool
	// Waiting means that some of the target is still announced by another member.
	Waiting bool
	// Unhonoured says, in sentences, which settings and orders are not being followed.
	Unhonoured []string
}

// Judge plans the group that a view shows.
func (v View) Judge() Verdict {
	v.Placement.Pins = slices.DeleteFunc(slices.Clone(v.Placement.Pins), func(pin metastore.Pin) bool { return !concerns(pin, v.Members) })
	v, ignored := v.agreeOnOrders()
	verdict := v.judge()
	verdict.Unhonoured = append(ignored, verdict.Unhonoured...)
	return verdict
}

// agreeOnOrders returns the view with only the orders that every member can know of, and says which
// that leaves out. Members that planned from different orders would leave partitions to one another.
// One that cannot read them still sees the drains that their members announce.
func (v View) agreeOnOrders() (_ View, ignored []string) {
	at := slices.IndexFunc(v.Members, func(m member.Member) bool { return m.Unordered })
	if at < 0 {
		return v, nil
	}
	var found sentences
	var announced []string
	for _, m := range v.Members {
		if m.Unordered && v.drained(m) {
			found.add(fmt.Sprintf("the drain of %q: it cannot read orders", m.Name))
		} else if m.Drained || m.FirstRelease && v.drained(m) {
			announced = append(announced, m.Name)
		}
	}
	for _, pin := range v.Placement.Pins {
		found.add(fmt.Sprintf("the pin of %s/%d to %q: member %q cannot read orders", pin.Topic, pin.Partition, pin.Name, v.Members[at].Name))
	}
	slices.Sort(announced)
	v.Placement = metastore.Placement{Drains: announced}
	return v, found.all()
}

func (v View) judge() Verdict {
	if slices.ContainsFunc(v.Members, func(m member.Member) bool { return m.FirstRelease }) {
		return v.judgeAsReleased()
	}
	if !v.LeasesListed && slices.ContainsFunc(v.Members, func(m member.Member) bool { return m.CountsOnly }) {
		return Verdict{NeedsLeases: true}
	}
	s := v.seat()
	owners := plan.Assign(s.Group)
	verdict := Verdict{Settled: !s.contested && len(s.members) == len(v.Members), Contested: s.contested, Unhonoured: v.unhonoured(s, owners)}
	self := int32(s.index[v.Self])
	for t, topic := range s.Topics {
		for n, holder := range topic.Holders {
			owner := owners[t][n]
			verdict.Settled = verdict.Settled && owner == holder
			if owner == self {
				verdict.Target = append(verdict.Target, plan.Partition{Topic: t, Number: int32(n)})
				verdict.Waiting = verdict.Waiting || holder != self && holder != plan.Nobody || topic.Idle[n]
			}
		}
	}
	return verdict
}

func (v View) topicIndex(name string) (int, bool) {
	return slices.BinarySearchFunc(v.Topics, name, func(t metastore.Topic, name string) int { return cmp.Compare(t.Name, name) })
}

func (v View) drained(m member.Member) bool {
	_, found := slices.BinarySearch(v.Placement.Drains, m.Name)
	return found
}

// partitions calls visit with each partition that exists of those that pick chooses from a member's topics.
func (v View) partitions(m member.Member, pick func(member.Topic) []int32, visit func(plan.Partition)) {
	for _, topic := range m.Topics {
		t, exists := v.topicIndex(topic.Name)
		for _, n := range pick(topic) {
			if exists && n < v.Topics[t].PartitionCount {
				visit(plan.Partition{Topic: t, Number: n})
			}
		}
	}
}

func holds(t member.Topic) []int32  { return t.Holds }
func yields(t member.Topic) []int32 { return t.Yields }

// leased calls visit with each listed lease on a partition of the view.
func (v View) leased(visit func(p plan.Partition, agentID string)) {
	for _, lease := range v.Leases {
		if t, exists := v.topicIndex(lease.Topic); exists && lease.Partition < v.Topics[t].PartitionCount {
			visit(plan.Partition{Topic: t, Number: lease.Partition}, lease.LeaderAgentID)
		}
	}
}

func (v View) resuming(m member.Member, p plan.Partition) bool {
	return m.ID == v.Self && v.Resuming[metastore.LeaseKey{Topic: v.Topics[p.Topic].Name, Partition: p.Number, ConsumerGroup: m.ConsumerGroup}]
}
