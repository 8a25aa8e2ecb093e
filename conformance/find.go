package conformance

import (
	"fmt"
	"slices"
	"strings"

	"github.com/metastore/metastore"
)

// Store has a stand-in for AgentFinder, so these cases run on every backend.
var findAgentsCases = []testCase{
	{"SelectsByOneKeyAndValue", findAgentsSelects},
	{"FollowsRegistrationsAndHeartbeats", findAgentsFollows},
}

func (h *harness) requireFound(key, value string, want []metastore.AgentInfo, rule string) {
	h.Helper()
	got, err := h.b.FindAgents(h.ctx, key, value)
	h.ok(err, "agents can be found by their Metadata")
	equalList(h, want, got, fmt.Sprintf("%s (%q = %q)", rule, key, value))
}

func findAgentsSelects(h *harness) {
	const awkward = "é😀 \"'\\/.$[0]%_<&>\t\n\u2028"
	pairs := [][2]string{{"k", "v"}, {"k", ""}, {"k", "vv"}, {"k", "V"}, {"kk", "v"}, {"K", "v"}, {"", ""}, {"a.b", "v"}, {awkward, awkward}, {"k", `v","x":"y`}, {"x", `"k":"v"`}, {`x"k`, "v"}}
	var agents []metastore.AgentInfo
	for i, pair := range pairs {
		for _, id := range list(fmt.Sprint("B", i), fmt.Sprint("a", i), fmt.Sprint("a", i, "-1")) { // a separator after each ID would sort the last two the other way
			agents = append(agents, h.heartbeat(metastore.AgentInfo{ID: id, AgentGroup: id, Metadata: map[string]string{pair[0]: pair[1], "also": id}}))
		}
	}
	h.register("bare")
	h.advance(metastore.HeartbeatTimeout)
	slices.SortFunc(agents, func(a, b metastore.AgentInfo) int { return strings.Compare(a.ID, b.ID) })
	for _, pair := range append(pairs, [2]string{"k", "%"}, [2]string{"absent", ""}) {
		h.requireFound(pair[0], pair[1], where(agents, func(a metastore.AgentInfo) bool {
			value, has := a.Metadata[pair[0]]
			return has && value == pair[1]
		}), "FindAgents gives the agents, stale ones too, that have exactly that key and value, by ID")
	}
}

func findAgentsFollows(h *harness) {
	const rule = "FindAgents shows each agent as it is now, however often the handle has asked before"
	in := func(id, group, note string) metastore.AgentInfo {
		return h.heartbeat(metastore.AgentInfo{ID: id, Metadata: map[string]string{"group": group, "note": note}})
	}
	h.requireFound("group", "g", nil, rule)
	in(bob, "other", "")
	for _, note := range list("first", "second") {
		h.requireFound("group", "g", list(in(alice, "g", note)), rule)
	}
	h.deregister(bob)
	h.requireFound("group", "g", list(in(alice, "g", "third"), in(bob, "g", "")), rule)
	h.deregister(alice)
	in(bob, "other", "")
	h.requireFound("group", "g", nil, rule)
}
