package plan

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// releasedGroup is a random set of members and topics. With same, all members name all topics.
func releasedGroup(r *rand.Rand, same bool) (Counts, []int) {
	sizes, members := make([]int, 1+r.IntN(4)), make(Counts, 1+r.IntN(12))
	for i := range members {
		members[i] = map[int]int{}
	}
	for topic := range sizes {
		sizes[topic] = 1 + r.IntN(30)
		left := sizes[topic]
		for _, i := range r.Perm(len(members)) {
			if same || r.IntN(2) == 0 {
				members[i][topic] = r.IntN(left + 1)
				left -= members[i][topic]
			}
		}
	}
	return members, sizes
}

// step makes one member move one partition toward its share, and reports whether any could.
func step(r *rand.Rand, members Counts, sizes []int) (moved, gaveUp bool) {
	for _, p := range AsReleased(members, sizes) {
		for _, i := range r.Perm(len(p.Members)) {
			held := members[p.Members[i]]
			for _, topic := range p.Topics {
				free := sizes[topic]
				for _, m := range members {
					free -= m[topic]
				}
				if p.Held[i] > p.Shares[i] && held[topic] > 0 {
					held[topic]--
					return true, true
				} else if p.Held[i] < p.Shares[i] && free > 0 {
					held[topic]++
					return true, false
				}
			}
		}
	}
	return false, false
}

func settle(t *testing.T, r *rand.Rand, members Counts, sizes []int) (givenUp int) {
	for range 1000 {
		moved, gaveUp := step(r, members, sizes)
		if !moved {
			return givenUp
		} else if gaveUp {
			givenUp++
		}
	}
	require.Fail(t, "the members never settle")
	return 0
}

func loads(members Counts) (loads []int) {
	for _, m := range members {
		loads = append(loads, sum(slices.Collect(maps.Values(m))))
	}
	return loads
}

// Whatever order the members act in, they reach balance by the fewest moves that can.
func TestAsReleasedTheSameTopicsEndEvenByTheFewestMoves(t *testing.T) {
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		members, sizes := releasedGroup(r, true)
		total := sum(sizes)
		fewest, before := 0, slices.Sorted(slices.Values(loads(members)))
		for rank, load := range before { // the fullest keep the remainder
			fewest += max(0, load-(total+rank)/len(members))
		}

		require.Equal(t, fewest, settle(t, r, members, sizes), "seed %d", seed)
		after := loads(members)
		require.Equal(t, total, sum(after), "seed %d", seed)
		require.LessOrEqual(t, slices.Max(after)-slices.Min(after), 1, "seed %d", seed)
	}
}

func TestAsReleasedDifferentTopicsEndOwnedAsFirstPlanned(t *testing.T) {
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		members, sizes := releasedGroup(r, false)
		planned := AsReleased(members, sizes)
		settle(t, r, members, sizes)
		for i, p := range AsReleased(members, sizes) {
			require.Equal(t, planned[i].Shares, p.Held, "seed %d", seed)
			require.Equal(t, p.size, sum(p.Held), "seed %d", seed)
		}
	}
}

func TestAsReleasedAMemberWithFewerTopicsTakesMoreOfThem(t *testing.T) {
	pools := AsReleased(Counts{{0: 6, 1: 4}, {0: 0}}, []int{6, 4})
	assert.Equal(t, [][]int{{4}, {1, 5}}, [][]int{pools[0].Shares, pools[1].Shares})
}

func TestAsReleasedStaleCountsStillShareEachPartitionOnce(t *testing.T) {
	assert.Equal(t, []int{4, 3, 3}, AsReleased(Counts{{0: 10}, {0: 999}, {0: 0}}, []int{10})[0].Shares)
}

func TestAsReleasedMembersPickDifferentPartitions(t *testing.T) {
	p := &ReleasedPool{Members: []int{0, 1, 2}, Held: []int{1, 5, 0}, Shares: []int{4, 4, 4}}
	free := make([]Partition, 7)
	for i := range free {
		free[i].Number = int32(i)
	}
	assert.Equal(t, free, slices.Concat(p.Choose(0, nil, free), p.Choose(1, nil, free), p.Choose(2, nil, free)))
}
