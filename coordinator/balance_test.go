package coordinator

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
)

// group is a random set of members and topics. With same, all members name all topics.
func group(r *rand.Rand, same bool) ([]member, map[string]int) {
	sizes := map[string]int{}
	for i := range 1 + r.IntN(4) {
		sizes[strconv.Itoa(i)] = 1 + r.IntN(30)
	}
	members := make([]member, 1+r.IntN(12))
	for i := range members {
		members[i].held = map[string]int{}
	}
	for _, topic := range slices.Sorted(maps.Keys(sizes)) {
		left := sizes[topic]
		for _, i := range r.Perm(len(members)) {
			if same || r.IntN(2) == 0 {
				members[i].held[topic] = r.IntN(left + 1)
				left -= members[i].held[topic]
			}
		}
	}
	return members, sizes
}

// step makes one member move one partition toward its share, and reports whether any could.
func step(r *rand.Rand, members []member, sizes map[string]int) (moved, gaveUp bool) {
	for _, p := range balance(members, sizes) {
		for _, i := range r.Perm(len(p.members)) {
			held := members[p.members[i]].held
			for _, topic := range p.topics {
				free := sizes[topic]
				for _, m := range members {
					free -= m.held[topic]
				}
				if p.held[i] > p.share[i] && held[topic] > 0 {
					held[topic]--
					return true, true
				} else if p.held[i] < p.share[i] && free > 0 {
					held[topic]++
					return true, false
				}
			}
		}
	}
	return false, false
}

func settle(t *testing.T, r *rand.Rand, members []member, sizes map[string]int) (givenUp int) {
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

func loads(members []member) (loads []int) {
	for _, m := range members {
		loads = append(loads, sum(slices.Collect(maps.Values(m.held))))
	}
	return loads
}

// Whatever order the members act in, they reach balance by the fewest moves that can.
func TestTheSameTopicsEndEvenByTheFewestMoves(t *testing.T) {
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		members, sizes := group(r, true)
		total := sum(slices.Collect(maps.Values(sizes)))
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

func TestDifferentTopicsEndOwnedAsFirstPlanned(t *testing.T) {
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		members, sizes := group(r, false)
		planned := balance(members, sizes)
		settle(t, r, members, sizes)
		for i, p := range balance(members, sizes) {
			require.Equal(t, planned[i].share, p.held, "seed %d", seed)
			require.Equal(t, p.size, sum(p.held), "seed %d", seed)
		}
	}
}

func TestAMemberWithFewerTopicsTakesMoreOfThem(t *testing.T) {
	members := []member{{held: map[string]int{"x": 6, "y": 4}}, {held: map[string]int{"x": 0}}}
	pools := balance(members, map[string]int{"x": 6, "y": 4})
	assert.Equal(t, [][]int{{4}, {1, 5}}, [][]int{pools[0].share, pools[1].share})
}

func TestStaleCountsStillShareEachPartitionOnce(t *testing.T) {
	members := []member{{held: map[string]int{"t": 10}}, {held: map[string]int{"t": 999}}, {held: map[string]int{"t": 0}}}
	assert.Equal(t, []int{4, 3, 3}, balance(members, map[string]int{"t": 10})[0].share)
}

func TestMembersPickDifferentKeys(t *testing.T) {
	p := &pool{members: []int{0, 1, 2}, held: []int{1, 5, 0}, share: []int{4, 4, 4}}
	free := make([]metastore.LeaseKey, 7)
	for i := range free {
		free[i].Partition = int32(i)
	}
	assert.Equal(t, free, slices.Concat(p.pick(0, free), p.pick(1, free), p.pick(2, free)))
}
