package plan

import (
	"math"
	"slices"
)

// pool is the kinds that the same members are eligible for. Where all name the same topics there is one.
type pool struct {
	kinds []*kind
	seats []seat
	// size counts the open units, and placed those of them that somebody has room for.
	size, placed int
}

// seat is a member's part in a pool.
type seat struct {
	member int
	// held is how many of the open units it has, and low and high bound how many it is to have.
	held, low, high int
	// share is its exact share, with its fixed units, in units of 1/shareScale.
	share int
}

const shareScale = 1024

// pools groups the units that are open now.
func (r *round) pools() (pools []*pool) {
	for _, k := range r.kinds {
		at := slices.IndexFunc(pools, func(p *pool) bool { return slices.Equal(p.kinds[0].eligible, k.eligible) })
		if at < 0 {
			at, pools = len(pools), append(pools, &pool{})
			for i, eligible := range k.eligible {
				if eligible {
					pools[at].seats = append(pools[at].seats, seat{member: i})
				}
			}
		}
		p := pools[at]
		p.kinds, p.size = append(p.kinds, k), p.size+k.size
		for s := range p.seats {
			p.seats[s].held += k.held[p.seats[s].member]
		}
	}
	return pools
}

// divide decides how many units each member gets of each pool.
func (r *round) divide() []*pool {
	pools := r.pools()
	if len(pools) == 1 {
		r.divideOne(pools[0])
	} else {
		r.divideMany(pools)
	}
	return pools
}

// divideOne gives each member its exact share, rounded up or down so that the fewest units move.
func (r *round) divideOne(p *pool) {
	for tier := range tiers {
		var seats []*seat
		room := 0
		for s := range p.seats {
			if i := p.seats[s].member; r.Members[i].tier() == tier {
				seats, room = append(seats, &p.seats[s]), room+r.room[i]
			}
		}
		units := min(room, p.size-p.placed)
		r.shareByWeight(seats, units)
		chooseRounding(seats, units)
		p.placed += units
	}
}

// shareByWeight sets the seats' exact shares of some more units, and their bounds to those shares
// rounded down and up. A member whose share would be below its fixed units or above its cap is held
// there, and the others share the rest.
func (r *round) shareByWeight(seats []*seat, units int) {
	total, weights := units, 0
	for _, s := range seats {
		total, weights = total+r.fixed[s.member], weights+r.Members[s.member].Weight
	}
	// Multiplied by weights, a seat's share is total*Weight. These give how far it is out of bounds.
	under := func(s *seat) int { return max(0, r.fixed[s.member]*weights-total*r.Members[s.member].Weight) }
	over := func(s *seat) int {
		return max(0, total*r.Members[s.member].Weight-(r.fixed[s.member]+r.room[s.member])*weights)
	}
	for {
		shortfall, surplus := 0, 0
		for _, s := range seats {
			shortfall, surplus = shortfall+under(s), surplus+over(s)
		}
		if shortfall+surplus == 0 {
			break
		}
		// Only the side that is further out is sure to stay out once the others' shares have moved.
		var free, bound []*seat
		for _, s := range seats {
			switch {
			case shortfall >= surplus && under(s) > 0:
				bound = append(bound, s)
			case shortfall < surplus && over(s) > 0:
				s.low, s.high, bound = r.room[s.member], r.room[s.member], append(bound, s)
			default:
				free = append(free, s)
			}
		}
		for _, s := range bound {
			s.share = (r.fixed[s.member] + s.low) * shareScale
			total, weights = total-r.fixed[s.member]-s.low, weights-r.Members[s.member].Weight
		}
		seats = free
	}
	for _, s := range seats {
		exact := total * r.Members[s.member].Weight
		s.low, s.high = exact/weights-r.fixed[s.member], (exact+weights-1)/weights-r.fixed[s.member]
		s.share = exact * shareScale / weights
	}
}

// chooseRounding narrows the seats' bounds so that members who already hold enough are the first to
// be rounded up. The choice that is left costs no move, and goes to spreading the topics.
func chooseRounding(seats []*seat, units int) {
	extra, holding := units, 0
	for _, s := range seats {
		if extra -= s.low; s.high > s.low && s.held >= s.high {
			holding++
		}
	}
	for _, s := range seats {
		if s.held >= s.high && extra >= holding {
			s.low = s.high
		} else if s.held < s.high && extra <= holding {
			s.high = s.low
		}
	}
}

// divideMany is for members that name different topics. In order of precedence it covers as many
// units as it can, spares the later tiers, evens out the loads by weight, and moves the fewest.
func (r *round) divideMany(pools []*pool) {
	heaviest, lightest := 1, math.MaxInt
	for _, m := range r.Members {
		heaviest, lightest = max(heaviest, m.Weight), min(lightest, m.Weight)
	}
	// A member's nth unit costs 2n-1 times its price, which falls as its weight rises.
	price := func(weight int) int64 { return int64(min(64*heaviest/weight, 1<<16)) }
	// No cycle of changes makes more moves than there are pools, so these steps outrank one another.
	unplaced, unused := len(r.Members), len(pools)
	move := int64(2 * (len(pools) + 2))
	balance := move * int64(len(pools)+2)
	tier := balance * price(lightest) * int64(2*(r.units+slices.Max(r.fixed))+2)

	t := newTransport(len(r.Members)+1, len(pools)+1)
	for i, m := range r.Members {
		// Each unit of room that stays unused saves what the member's last unit would have cost.
		step := 2 * price(m.Weight) * balance
		t.supply(i, r.room[i])
		t.demand(unused, r.room[i])
		t.connect(i, unused, 0, r.room[i], -int64(m.tier())*tier-int64(r.fixed[i]+r.room[i])*step-step/2, step)
	}
	type link struct{ kept, gained int }
	links := map[*seat]link{}
	for column, p := range pools {
		t.supply(unplaced, p.size)
		t.demand(column, p.size)
		t.connect(unplaced, column, 0, p.size, tiers*tier, 0)
		for s := range p.seats {
			seat := &p.seats[s]
			links[seat] = link{t.connect(seat.member, column, 0, seat.held, 0, 0), t.connect(seat.member, column, 0, p.size, move, 0)}
		}
	}
	t.connect(unplaced, unused, 0, r.units, 0, 0)
	t.solve()
	for _, p := range pools {
		for s := range p.seats {
			seat := &p.seats[s]
			seat.low = t.flow(links[seat].kept) + t.flow(links[seat].gained)
			seat.high, seat.share, p.placed = seat.low, seat.low*shareScale, p.placed+seat.low
		}
	}
}
