package plan

import (
	"cmp"
	"slices"
)

// This file is how the first release shares partitions. While one of its members is active, every
// member must reach the same shares as it does, so nothing here may change its results.

// Counts has, for each member, how many partitions it holds of each topic that it names.
type Counts []map[int]int

// ReleasedPool is the topics that the same members name, whose partitions are interchangeable among them.
type ReleasedPool struct {
	Topics []int
	// Members ascend. Held and Shares count partitions, in step with them.
	Members, Held, Shares []int
	size                  int
}

// AsReleased returns the pools, with each member's share of them. sizes are the topics' partition counts.
func AsReleased(counts Counts, sizes []int) []*ReleasedPool {
	var pools []*ReleasedPool
	for topic, size := range sizes {
		var naming []int
		for i, held := range counts {
			if _, names := held[topic]; names {
				naming = append(naming, i)
			}
		}
		if len(naming) == 0 {
			continue
		}
		at := slices.IndexFunc(pools, func(p *ReleasedPool) bool { return slices.Equal(p.Members, naming) })
		if at < 0 {
			at, pools = len(pools), append(pools, &ReleasedPool{Members: naming, Held: make([]int, len(naming)), Shares: make([]int, len(naming))})
		}
		p := pools[at]
		p.Topics, p.size = append(p.Topics, topic), p.size+size
		for i, m := range naming {
			p.Held[i] += min(counts[m][topic], size)
		}
	}
	// Pools with the fewest takers are filled first, while those still have room. A pool evens out
	// the loads of the pools before it and ignores those after, so that none can undo another's move.
	slices.SortStableFunc(pools, func(a, b *ReleasedPool) int { return cmp.Compare(len(a.Members), len(b.Members)) })
	loads := make([]int, len(counts))
	for _, p := range pools {
		p.divide(loads)
	}
	return pools
}

// divide sets the pool's shares, starting from what is held, and adds them to the members' loads.
func (p *ReleasedPool) divide(loads []int) {
	add := func(i, n int) {
		p.Shares[i] += n
		loads[p.Members[i]] += n
	}
	free := p.size
	for i, held := range p.Held {
		add(i, held)
		free -= held
	}
	for ; free < 0; free++ { // some counts are stale
		add(p.fullest(loads), -1)
	}
	for ; free > 0; free-- {
		add(p.emptiest(loads), 1)
	}
	for from, to := p.fullest(loads), p.emptiest(loads); loads[p.Members[from]]-loads[p.Members[to]] > 1; from, to = p.fullest(loads), p.emptiest(loads) {
		add(from, -1)
		add(to, 1)
	}
}

// emptiest returns the first of the pool's members with the least load.
func (p *ReleasedPool) emptiest(loads []int) int {
	best := 0
	for i, m := range p.Members {
		if loads[m] < loads[p.Members[best]] {
			best = i
		}
	}
	return best
}

// fullest returns the last with the most load, of those with a share to give.
func (p *ReleasedPool) fullest(loads []int) int {
	best := -1
	for i, m := range p.Members {
		if p.Shares[i] > 0 && (best < 0 || loads[m] >= loads[p.Members[best]]) {
			best = i
		}
	}
	return best
}

// Choose returns the partitions that the pool's i-th member should have: the first of those that it
// works on, and then some of the free ones. Members that see the same free ones take different
// stretches of them.
func (p *ReleasedPool) Choose(i int, working, free []Partition) []Partition {
	interleaved := func(a, b Partition) int {
		return cmp.Or(cmp.Compare(a.Number, b.Number), cmp.Compare(a.Topic, b.Topic))
	}
	slices.SortFunc(working, interleaved)
	slices.SortFunc(free, interleaved)
	chosen, start := working[:min(len(working), p.Shares[i])], 0
	for earlier := range i {
		start += max(p.Shares[earlier]-p.Held[earlier], 0)
	}
	for n := range min(p.Shares[i]-max(p.Held[i], len(chosen)), len(free)) {
		chosen = append(chosen, free[(start+n)%len(free)])
	}
	return chosen
}
