package plan

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func upTo(n int) (indexes []int) {
	for i := range n {
		indexes = append(indexes, i)
	}
	return indexes
}

// equals returns a group whose members all name all the topics, and hold nothing.
func equals(members int, sizes ...int) Group {
	var g Group
	for _, size := range sizes {
		g.Topics = append(g.Topics, Topic{Holders: slices.Repeat([]int32{Nobody}, size)})
	}
	for range members {
		g = g.joined()
	}
	return g
}

func (g Group) joined() Group {
	g.Members = append(slices.Clone(g.Members), Member{Name: fmt.Sprint("m", len(g.Members)), Topics: upTo(len(g.Topics)), Weight: 1})
	return g
}

// holding returns the group once its members hold what the owners say.
func (g Group) holding(owners Owners) Group {
	g.Topics = nil
	for _, holders := range owners {
		g.Topics = append(g.Topics, Topic{Holders: slices.Clone(holders)})
	}
	return g
}

func (g Group) settled() Group { return g.holding(Assign(g)) }

// counts goes by member and topic.
func (g Group) counts(owners Owners) [][]int {
	counts := make([][]int, len(g.Members))
	for i := range counts {
		counts[i] = make([]int, len(owners))
	}
	for t, topic := range owners {
		for _, owner := range topic {
			if owner != Nobody {
				counts[owner][t]++
			}
		}
	}
	return counts
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

// random draws a group with any holdings and every kind of setting but yields.
func random(r *rand.Rand, members, topics, size int) Group {
	sizes := make([]int, 1+r.IntN(topics))
	for t := range sizes {
		sizes[t] = 1 + r.IntN(size)
	}
	g, varied := equals(1+r.IntN(members), sizes...), r.IntN(3) > 0
	for i := range g.Members {
		if m := &g.Members[i]; varied {
			m.Weight, m.Cap, m.Standby, m.Drained = 1+r.IntN(3), r.IntN(2)*r.IntN(size+1), r.IntN(5) == 0, r.IntN(8) == 0
		}
	}
	for t, topic := range g.Topics {
		for n := range topic.Holders {
			if topic.Holders[n] = int32(r.IntN(len(g.Members)+1)) - 1; varied && r.IntN(6) == 0 {
				g.Pins = append(g.Pins, Pin{Partition{t, int32(n)}, fmt.Sprint("m", r.IntN(members))})
			}
		}
	}
	return g
}

// rules restates the documented rules for members that name the same topics, in floating point and
// by other means than the planner's.
type rules struct {
	pinned map[Partition]int
	shares []float64
}

func rulesOf(g Group) rules {
	r := rules{map[Partition]int{}, make([]float64, len(g.Members))}
	left, caps, pins := 0.0, make([]float64, len(g.Members)), make([]float64, len(g.Members))
	for _, topic := range g.Topics {
		left += float64(len(topic.Holders))
	}
	for i, m := range g.Members {
		if caps[i] = float64(m.Cap); m.Drained {
			caps[i] = 0
		} else if m.Cap == 0 {
			caps[i] = left
		}
	}
	for _, pin := range g.Pins {
		if i := slices.IndexFunc(g.Members, func(m Member) bool { return m.Name == pin.Name }); i >= 0 && pins[i] < caps[i] {
			r.pinned[pin.Partition] = i
			pins[i]++
			left--
		}
	}
	for _, standby := range []bool{false, true} {
		fill := func(level float64) (used float64) {
			for i, m := range g.Members {
				if m.Standby == standby {
					r.shares[i] = min(max(level*float64(m.Weight), pins[i]), caps[i])
					used += r.shares[i] - pins[i]
				}
			}
			return used
		}
		low, high := 0.0, 1000.0
		for range 60 {
			if middle := (low + high) / 2; fill(middle) > left {
				high = middle
			} else {
				low = middle
			}
		}
		left = max(0, left-math.Round(fill(low)))
	}
	return r
}

// judge reports whether an assignment keeps the rules, and what it costs.
func (r rules) judge(g Group, owners Owners) (valid bool, moves int, unevenness float64) {
	for t, topic := range owners {
		for n, owner := range topic {
			if pinned, ok := r.pinned[Partition{t, int32(n)}]; ok && pinned != int(owner) {
				return false, 0, 0
			}
			if owner != Nobody && owner != g.Topics[t].Holders[n] {
				moves++
			}
		}
	}
	var uncovered float64
	for i, counts := range g.counts(owners) {
		if uncovered += r.shares[i] - float64(sum(counts)); math.Abs(float64(sum(counts))-r.shares[i]) > 0.999 {
			return false, 0, 0
		}
		for _, count := range counts {
			unevenness += float64(count*count) / max(r.shares[i], 1)
		}
	}
	return math.Abs(uncovered) < 0.5, moves, unevenness
}

// everyAssignment calls try with each way to give out the partitions.
func everyAssignment(g Group, try func(Owners)) {
	owners := make(Owners, len(g.Topics))
	var cells []*int32
	for t, topic := range g.Topics {
		owners[t] = make([]int32, len(topic.Holders))
		for n := range owners[t] {
			cells = append(cells, &owners[t][n])
		}
	}
	var fill func(cells []*int32)
	fill = func(cells []*int32) {
		if len(cells) == 0 {
			try(owners)
			return
		}
		for *cells[0] = Nobody; int(*cells[0]) < len(g.Members); *cells[0]++ {
			fill(cells[1:])
		}
	}
	fill(cells)
}

func eachSeed(t *testing.T, seeds uint64, test func(r *rand.Rand)) {
	for seed := range seeds {
		func() {
			defer func() {
				if t.Failed() {
					t.Logf("seed %d", seed)
				}
			}()
			test(rand.New(rand.NewPCG(seed, 0)))
		}()
	}
}

func TestThePlanIsTheOptimumThatBruteForceFinds(t *testing.T) {
	eachSeed(t, 400, func(r *rand.Rand) {
		g := random(r, 3, 2, 4)
		if r.IntN(2) == 0 {
			g = random(r, 3, 3, 2)
		}
		rules, fewest, evenest := rulesOf(g), math.MaxInt, 0.0
		everyAssignment(g, func(owners Owners) {
			if valid, moves, unevenness := rules.judge(g, owners); valid && (moves < fewest || moves == fewest && unevenness < evenest) {
				fewest, evenest = moves, unevenness
			}
		})
		valid, moves, unevenness := rules.judge(g, Assign(g))
		require.True(t, valid, "%+v gives %v", g, Assign(g))
		require.Equal(t, fewest, moves, "%+v", g)
		require.InDelta(t, evenest, unevenness, evenest/200, "%+v", g) // the planner rounds its prices
	})
}

func TestMembersAtAnyStageOfAHandOverAgreeOnItsEnd(t *testing.T) {
	eachSeed(t, 2000, func(r *rand.Rand) {
		g := random(r, 8, 4, 20)
		owners, later := Assign(g), g.holding(Assign(g))
		valid, _, _ := rulesOf(g).judge(g, owners)
		require.True(t, valid)
		require.Equal(t, owners, Assign(later), "a settled group changes nothing")
		for t, topic := range later.Topics {
			for n, owner := range topic.Holders {
				if holder := g.Topics[t].Holders[n]; holder != owner {
					topic.Holders[n] = []int32{holder, Nobody, owner}[r.IntN(3)]
				}
			}
		}
		require.Equal(t, owners, Assign(later))
	})
}

func TestEachTopicIsSpreadAsMembersJoin(t *testing.T) {
	g := equals(1, 4, 28).settled()
	for range 3 {
		g = g.joined().settled()
	}
	assert.Equal(t, slices.Repeat([][]int{{1, 7}}, 4), g.counts(Assign(g)))
}

// disagree has the members name different topics, some of them co-partitioned.
func disagree(r *rand.Rand, g Group, coPartitioned bool) Group {
	for i := range g.Members {
		m := &g.Members[i]
		m.Topics = slices.DeleteFunc(m.Topics, func(int) bool { return r.IntN(3) == 0 })
		m.CoPartitioned = coPartitioned && r.IntN(2) == 0
	}
	return g
}

func TestMembersWithDifferentTopicsCoverAllTheyCanAndSpareStandbys(t *testing.T) {
	eachSeed(t, 300, func(r *rand.Rand) {
		g := disagree(r, random(r, 3, 3, 2), false)
		g.Pins = nil
		judge := func(owners Owners) (valid bool, covered, onStandbys int) {
			for i, counts := range g.counts(owners) {
				m, total := g.Members[i], sum(counts)
				for topic, count := range counts {
					if count > 0 && (m.Drained || !m.names(topic) || m.Cap > 0 && total > m.Cap) {
						return false, 0, 0
					}
				}
				if covered += total; m.Standby {
					onStandbys += total
				}
			}
			return true, covered, onStandbys
		}
		most, least := 0, 0
		everyAssignment(g, func(owners Owners) {
			if valid, covered, onStandbys := judge(owners); valid && (covered > most || covered == most && onStandbys < least) {
				most, least = covered, onStandbys
			}
		})
		valid, covered, onStandbys := judge(Assign(g))
		require.True(t, valid)
		require.Equal(t, []int{most, least}, []int{covered, onStandbys}, "%+v", g)
	})
}

func TestMembersThatDisagreeSettleAndNoSetIsSplit(t *testing.T) {
	eachSeed(t, 2000, func(r *rand.Rand) {
		g := disagree(r, random(r, 6, 4, 10), r.IntN(2) == 0)
		for i := range g.Members {
			m := &g.Members[i]
			if m.Stalled = r.IntN(10) == 0; len(m.Topics) > 0 && r.IntN(4) == 0 {
				m.Yields = []Partition{{m.Topics[0], 0}}
			}
		}
		owners := Assign(g.settled().settled())
		require.Equal(t, owners, Assign(g.holding(owners)), "%+v", g)
		for i, m := range g.Members {
			numbers, partitions := map[int]bool{}, 0
			for topic := range owners {
				for n, owner := range owners[topic] {
					if int(owner) == i {
						numbers[n], partitions = true, partitions+1
						require.True(t, m.names(topic) && !m.Drained)
					}
				}
			}
			if m.CoPartitioned {
				partitions = len(numbers)
				for n := range numbers {
					for _, topic := range m.Topics {
						require.True(t, n >= len(owners[topic]) || int(owners[topic][n]) == i, "a set is split in %+v", g)
					}
				}
			}
			require.True(t, m.Cap == 0 || partitions <= m.Cap)
		}
	})
}

func TestThoseThatNameTheSameTopicsAreWithinOne(t *testing.T) {
	eachSeed(t, 300, func(r *rand.Rand) {
		g := disagree(r, equals(8, 1+r.IntN(30), 1+r.IntN(30), 1+r.IntN(30)), false)
		counts := g.counts(Assign(g))
		for i, a := range g.Members {
			for j, b := range g.Members {
				require.True(t, !slices.Equal(a.Topics, b.Topics) || sum(counts[i])-sum(counts[j]) <= 1)
			}
		}
	})
}

func TestAYieldedPartitionMovesIfAnybodyElseWillHaveIt(t *testing.T) {
	g := equals(2, 4).settled()
	first := g.Topics[0].Holders[0]
	g.Members[first].Yields = []Partition{{0, 0}}
	g = g.settled()
	assert.Equal(t, 1-first, g.Topics[0].Holders[0])
	assert.Equal(t, [][]int{{2}, {2}}, g.counts(Assign(g)), "and the shares stay even")

	g.Members[1-first].Yields = []Partition{{0, 0}}
	assert.Equal(t, g, g.settled(), "yielded by all, it stays where it is")
}

func TestACappedMemberKeepsTheYieldedPartitionThatItHasTaken(t *testing.T) {
	for _, holders := range []Owners{{{0, 1}}, {{1, 0}}} {
		g := equals(2, 2).holding(holders)
		g.Members[0].Yields, g.Members[1].Cap = []Partition{{0, 0}, {0, 1}}, 1
		assert.Equal(t, holders, Assign(g))
	}
}

func TestYieldsCostNoCoverageAndUnderCapsAreLeftOutFirst(t *testing.T) {
	eachSeed(t, 2000, func(r *rand.Rand) {
		g := random(r, 4, 3, 5)
		g.Pins = nil
		covered := func(owners Owners) (total int) {
			for _, counts := range g.counts(owners) {
				total += sum(counts)
			}
			return total
		}
		without, poisoned := covered(Assign(g)), map[Partition]bool{}
		for topic := range g.Topics {
			for n := range g.Topics[topic].Holders {
				p, byAll := Partition{topic, int32(n)}, r.IntN(4) == 0
				poisoned[p] = byAll
				for i := range g.Members {
					if byAll || r.IntN(8) == 0 {
						g.Members[i].Yields = append(g.Members[i].Yields, p)
					}
				}
			}
		}
		owners := Assign(g)
		require.Equal(t, without, covered(owners), "%+v", g)
		poisonOwned, soundUnowned := false, false
		for p, byAll := range poisoned {
			owned := owners[p.Topic][p.Number] != Nobody
			sound := !slices.ContainsFunc(g.Members, func(m Member) bool { return slices.Contains(m.Yields, p) })
			poisonOwned, soundUnowned = poisonOwned || byAll && owned, soundUnowned || sound && !owned
		}
		require.False(t, poisonOwned && soundUnowned, "%+v gives %v", g, owners)
		settled := Assign(g.settled().settled())
		require.Equal(t, settled, Assign(g.holding(settled)), "%+v", g)
	})
}

func TestAPinHoldsForAllCoPartitionedTopicsAndTheFirstWins(t *testing.T) {
	g := equals(2, 2, 4)
	g.Members[0].CoPartitioned, g.Members[1].CoPartitioned = true, true
	g.Pins = []Pin{{Partition{0, 0}, "m1"}, {Partition{1, 0}, "m0"}, {Partition{1, 1}, "m1"}}
	assert.Equal(t, Owners{{1, 1}, {1, 1, 0, 0}}, Assign(g))
}

// BenchmarkAssign plans a cold start, a join and a leave.
func BenchmarkAssign(b *testing.B) {
	for _, topics := range []int{1, 10, 100} {
		for _, members := range []int{50, 500} {
			cold := equals(members, slices.Repeat([]int{members * 200 / topics}, topics)...)
			for t := range cold.Topics[1:] { // so that no topic divides evenly
				cold.Topics[t].Holders = cold.Topics[t].Holders[t%7+1:]
			}
			settled := cold.settled()
			left := settled
			left.Members = slices.Clone(left.Members)
			left.Members[0].Drained = true
			for _, change := range []struct {
				name string
				Group
			}{{"cold", cold}, {"join", settled.joined()}, {"leave", left}, {"settled", settled}} {
				b.Run(fmt.Sprintf("topics=%d/members=%d/%s", topics, members, change.name), func(b *testing.B) {
					for b.Loop() {
						Assign(change.Group)
					}
				})
			}
		}
	}
}
