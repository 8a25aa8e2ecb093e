package plan

import "slices"

// spread decides how many of each kind a member gets. A member only gains or only loses, so that the
// fewest units move. Within that it minimises the sum, over members and kinds, of the count squared
// over the member's share, which is least when each has every kind in the same proportion.
func (p *pool) spread() {
	if p.isSettled() {
		for _, k := range p.kinds {
			copy(k.counts, k.held)
		}
		return
	}
	// The extra row takes the units that nobody has room for, and the extra column what members are
	// rounded down by.
	unplaced, roundedDown := len(p.seats), len(p.kinds)
	t := newTransport(len(p.seats)+1, len(p.kinds)+1)
	t.supply(unplaced, p.size-p.placed)
	t.demand(roundedDown, -p.placed)
	for column, k := range p.kinds {
		t.demand(column, k.size)
		t.connect(unplaced, column, 0, p.size-p.placed, 0, 0)
	}

	// Ties are broken by costs too small to outweigh any real one, so that one answer is the best. Two
	// sums of them can still be equal by rare chance, which may cost a needless move.
	cycle := int64(2 * (min(len(p.seats), len(p.kinds)) + 1))
	unit := cycle * cycle * tieBreaks
	prices := p.prices()
	links := make([]int, 0, len(p.seats)*len(p.kinds))
	for row, s := range p.seats {
		t.supply(row, s.high)
		t.demand(roundedDown, s.high)
		t.connect(row, roundedDown, 0, s.high-s.low, 0, 0)
		for column, k := range p.kinds {
			low, high := k.held[s.member], min(k.size, s.high)
			if s.held >= s.high {
				low, high = 0, k.held[s.member]
			}
			// The nth unit raises the count's square by 2n-1.
			price, tie := prices[row]*unit, scatter(row, column)
			links = append(links, t.connect(row, column, low, high, int64(2*k.fixed[s.member]-1)*price+tie*cycle, 2*price))
		}
	}
	t.solve()
	for row, s := range p.seats {
		for column, k := range p.kinds {
			k.counts[s.member] = t.flow(links[row*len(p.kinds)+column])
		}
	}
}

func (p *pool) isSettled() bool {
	held := 0
	for _, s := range p.seats {
		if held += s.held; s.held < s.low || s.held > s.high {
			return false
		}
	}
	return held == p.placed
}

// prices returns, for each seat, a whole number that is inversely proportional to its share.
func (p *pool) prices() []int64 {
	largest := shareScale
	for _, s := range p.seats {
		largest = max(largest, s.share)
	}
	prices := make([]int64, len(p.seats))
	for i, s := range p.seats {
		prices[i] = int64(min(256*largest/max(s.share, shareScale), 1<<20))
	}
	if slices.Min(prices) == slices.Max(prices) {
		return slices.Repeat([]int64{1}, len(prices)) // smaller costs take fewer steps to solve
	}
	return prices
}

const tieBreaks = 1 << 17

// scatter returns a fixed number below tieBreaks that shows no pattern across rows and columns. In one
// column no two rows have the same, since each step can be undone.
func scatter(row, column int) int64 {
	x := uint64(row)
	for range 3 {
		x = (x + uint64(column)*0x9e37) * 0x1ce4e5b9 % tieBreaks
		x ^= x >> 8
	}
	return int64(x)
}
