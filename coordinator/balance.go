package coordinator

import (
	"cmp"
	"maps"
	"slices"

	"github.com/metastore/metastore"
)

// A pool is the topics that the same members name. Its partitions are interchangeable among them.
// Where all members name the same topics there is one pool.
type pool struct {
	topics  []string
	size    int
	members []int // indexes into the list of members, ascending
	// held and share count partitions, in step with members.
	held, share []int
}

// balance returns the pools, with each member's share of them. members are sorted by ID, and sizes
// holds the partition counts of the topics that exist.
//
// It starts from what is held, so it moves as little as it can, and it breaks ties by position, so
// members that see a hand-over at different stages still agree on its end.
func balance(members []member, sizes map[string]int) []*pool {
	pools := makePools(members, sizes)
	load := make([]int, len(members))
	// A pool evens out the loads of the pools before it and ignores those after. If pools looked at
	// each other, a move in one could undo a move in another, for ever.
	for _, p := range pools {
		p.divide(load)
	}
	return pools
}

// divide sets the pool's shares, and adds them to the members' loads.
func (p *pool) divide(load []int) {
	p.share = make([]int, len(p.members))
	for i, held := range p.held {
		p.add(i, held, load)
	}
	free := p.size - sum(p.held)
	for ; free < 0; free++ { // some counts are stale
		p.add(p.fullest(load), -1, load)
	}
	for ; free > 0; free-- {
		p.add(p.emptiest(load), 1, load)
	}
	for {
		from, to := p.fullest(load), p.emptiest(load)
		if load[p.members[from]]-load[p.members[to]] <= 1 {
			return
		}
		p.add(from, -1, load)
		p.add(to, 1, load)
	}
}

func makePools(members []member, sizes map[string]int) []*pool {
	var pools []*pool
	for _, topic := range slices.Sorted(maps.Keys(sizes)) {
		var naming []int
		for i, m := range members {
			if _, names := m.held[topic]; names {
				naming = append(naming, i)
			}
		}
		if len(naming) == 0 {
			continue
		}
		at := slices.IndexFunc(pools, func(p *pool) bool { return slices.Equal(p.members, naming) })
		if at < 0 {
			at, pools = len(pools), append(pools, &pool{members: naming, held: make([]int, len(naming))})
		}
		p := pools[at]
		p.topics, p.size = append(p.topics, topic), p.size+sizes[topic]
		for i, m := range naming {
			p.held[i] += min(members[m].held[topic], sizes[topic])
		}
	}
	// Pools with the fewest takers are filled first, while those still have room.
	slices.SortStableFunc(pools, func(a, b *pool) int { return cmp.Compare(len(a.members), len(b.members)) })
	return pools
}

func (p *pool) add(i, n int, load []int) {
	p.share[i] += n
	load[p.members[i]] += n
}

// emptiest returns the first of the pool's members with the least load.
func (p *pool) emptiest(load []int) int {
	best := 0
	for i, m := range p.members {
		if load[m] < load[p.members[best]] {
			best = i
		}
	}
	return best
}

// fullest returns the last with the most load, of those with a share to give.
func (p *pool) fullest(load []int) int {
	best := -1
	for i, m := range p.members {
		if p.share[i] > 0 && (best < 0 || load[m] >= load[p.members[best]]) {
			best = i
		}
	}
	return best
}

// pick returns the free keys that the pool's i-th member should claim. Members that see the same
// keys take different stretches of them.
func (p *pool) pick(i int, free []metastore.LeaseKey) []metastore.LeaseKey {
	want := min(p.share[i]-p.held[i], len(free))
	if want <= 0 {
		return nil
	}
	start := 0
	for earlier := range i {
		start += max(p.share[earlier]-p.held[earlier], 0)
	}
	picked := make([]metastore.LeaseKey, want)
	for n := range picked {
		picked[n] = free[(start+n)%len(free)]
	}
	return picked
}

// interleaved orders keys so that any stretch of them is a mix of the topics.
func interleaved(a, b metastore.LeaseKey) int {
	return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Topic, b.Topic))
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}
