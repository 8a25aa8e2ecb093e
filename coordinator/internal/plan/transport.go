package plan

import (
	"math"
	"slices"
)

// transport is a transportation problem: rows supply units, columns demand them, and each link
// between a row and a column has a cost that rises linearly with each unit. It is solved by cost
// scaling with pushes and relabels (Goldberg and Tarjan).
//
// The caller makes sure that there is a solution. The one found is the cheapest if every cost is a
// multiple of the length of the longest cycle, which is twice the rows or columns, whichever are fewer.
type transport struct {
	rows  int
	nodes []node // the rows, then the columns
	links []link
}

type node struct {
	excess int
	price  int64
	links  []int32
	next   int // the first of its links that may take a push at its present price
}

// link's nth unit costs base + n*step.
type link struct {
	row, column     int32
	low, high, flow int
	base, step      int64
}

func newTransport(rows, columns int) *transport {
	return &transport{rows: rows, nodes: make([]node, rows+columns), links: make([]link, 0, rows*columns)}
}

func (t *transport) supply(row, units int)    { t.nodes[row].excess += units }
func (t *transport) demand(column, units int) { t.nodes[t.rows+column].excess -= units }
func (t *transport) flow(link int) int        { return t.links[link].flow }

// connect adds a link that carries low to high units, and returns its index.
func (t *transport) connect(row, column, low, high int, base, step int64) int {
	index := len(t.links)
	t.links = append(t.links, link{row: int32(row), column: int32(t.rows + column), low: low, high: high, base: base, step: step})
	t.carry(&t.links[index], low)
	if low < high {
		for _, end := range []int{row, t.rows + column} {
			t.nodes[end].links = append(t.nodes[end].links, int32(index))
		}
	}
	return index
}

// carry changes what a link carries.
func (t *transport) carry(l *link, more int) {
	l.flow += more
	t.nodes[l.row].excess -= more
	t.nodes[l.column].excess += more
}

// best returns the flow at which a link carries just the units that cost less than the difference in
// price between its ends, plus a margin.
func (t *transport) best(l *link, margin int64) int {
	gain := t.nodes[l.column].price - t.nodes[l.row].price + margin - l.base
	switch {
	case gain <= l.step*int64(l.low+1):
		return l.low
	case gain > l.step*int64(l.high):
		return l.high
	}
	return int((gain - 1) / l.step)
}

func (t *transport) solve() {
	var tolerance int64 = 1
	for _, l := range t.links {
		if l.low < l.high {
			tolerance = max(tolerance, -l.base, l.base+l.step*int64(l.high))
		}
	}
	for done := false; !done; done = tolerance == 1 {
		tolerance = max(tolerance/4, 1)
		t.refine(tolerance)
		t.dropSettled(tolerance)
	}
}

// dropSettled fixes the flow of each link that costs more to change than the rest of any cycle could
// gain at this tolerance, and takes it out of the search. Such a flow is the same in every cheapest
// solution. The last rounds, which only break ties, are then left with few links to scan.
func (t *transport) dropSettled(tolerance int64) {
	cycle := int64(2 * min(t.rows, len(t.nodes)-t.rows))
	if tolerance > math.MaxInt64/4/cycle {
		return
	}
	dropped := false
	for i := range t.links {
		if l := &t.links[i]; l.low < l.high && t.best(l, -cycle*tolerance) == l.flow && t.best(l, cycle*tolerance) == l.flow {
			l.low, l.high, dropped = l.flow, l.flow, true
		}
	}
	if !dropped {
		return
	}
	for v := range t.nodes {
		t.nodes[v].links = slices.DeleteFunc(t.nodes[v].links, func(i int32) bool { return t.links[i].low == t.links[i].high })
	}
}

// refine balances every node, so that no change of one unit on one link gains more than the tolerance.
func (t *transport) refine(tolerance int64) {
	for i := range t.links {
		if l := &t.links[i]; l.low < l.high {
			t.carry(l, min(max(l.flow, t.best(l, -tolerance)), t.best(l, tolerance))-l.flow)
		}
	}
	var active []int32
	for v := range t.nodes {
		if t.nodes[v].next = 0; t.nodes[v].excess > 0 {
			active = append(active, int32(v))
		}
	}
	for len(active) > 0 {
		v := active[0]
		active = active[1:]
		for n := &t.nodes[v]; n.excess > 0; {
			if n.next == len(n.links) {
				t.relabel(v, tolerance)
			}
			l := &t.links[n.links[n.next]]
			to, units, sign := l.column, t.best(l, 0)-l.flow, 1
			if v == l.column {
				to, units, sign = l.row, -units, -1
			}
			if units = min(units, n.excess); units <= 0 {
				n.next++
				continue
			}
			if before := t.nodes[to].excess; before <= 0 && before+units > 0 {
				active = append(active, to)
			}
			t.carry(l, sign*units)
		}
	}
}

// relabel lowers a node's price just enough for one of its links to take a push.
func (t *transport) relabel(v int32, tolerance int64) {
	n, price := &t.nodes[v], int64(math.MinInt64)
	for _, index := range n.links {
		if l := &t.links[index]; v == l.row && l.flow < l.high {
			price = max(price, t.nodes[l.column].price-l.base-l.step*int64(l.flow+1))
		} else if v == l.column && l.flow > l.low {
			price = max(price, t.nodes[l.row].price+l.base+l.step*int64(l.flow))
		}
	}
	n.price, n.next = price-tolerance, 0
}
