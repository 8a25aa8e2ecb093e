package conformance

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/metastore/metastore"
)

var agentCases = []testCase{
	{"RegisterInsertsOrReplacesEveryField", registerReplaces},
	{"ZeroStartedAtKeepsTheStoredOne", startedAtIsKept},
	{"AgentIsLiveForExactlyHeartbeatTimeout", agentLiveness},
	{"ListIsSortedAndHonoursEveryFilter", agentFilters},
	{"LiveAgentsAddressIsRefused", liveAddressIsRefused},
	{"StaleHolderOfAnAddressIsDeregistered", staleHolderIsDeregistered},
	{"AddressIsFreedByMovingOrDeregistering", addressIsFreed},
}

const address, otherAddress = "node-1:9092", "node-2:9092"

func agentAt(id, address string) metastore.AgentInfo {
	return metastore.AgentInfo{ID: id, Address: address}
}

func registerReplaces(h *harness) {
	h.is(errOf(h.b.GetAgent(h.ctx, alice)), metastore.ErrNotFound, "a missing agent is not found")
	for _, agent := range []metastore.AgentInfo{
		{Address: address, AvailabilityZone: "a", AgentGroup: "x", Metadata: map[string]string{"k": "1", "old": "1"}},
		{Address: otherAddress, AvailabilityZone: "b", AgentGroup: "y", Metadata: map[string]string{"k": "2"}},
		{},
	} {
		h.advance(time.Second)
		agent.ID, agent.StartedAt, agent.LastHeartbeat = alice, h.now().Add(-time.Hour), start.Add(time.Hour)
		want := h.heartbeat(agent)
		equal(h, want, h.agent(alice), "RegisterAgent replaces every field, and sets LastHeartbeat from the store's clock")
		equalList(h, list(want), h.agents(metastore.AgentFilter{}), "an agent is listed once, with every field")
	}
	equalList(h, nil, h.agents(metastore.AgentFilter{AgentGroup: "x"}), "an agent is not listed under its former group")
}

func startedAtIsKept(h *harness) {
	h.register(alice)
	equal(h, start, h.agent(alice).StartedAt, "a zero StartedAt is now at first")
	for _, wait := range list(time.Second, 2*metastore.HeartbeatTimeout) {
		h.advance(wait)
		h.swap()
		h.register(alice)
		equal(h, metastore.AgentInfo{ID: alice, StartedAt: start, LastHeartbeat: h.now()}, h.agent(alice), "a zero StartedAt keeps the stored one, live or stale")
	}
	h.deregister(alice)
	h.register(alice)
	equal(h, h.now(), h.agent(alice).StartedAt, "a deregistered agent starts afresh")
}

func agentLiveness(h *harness) {
	agent := h.heartbeat(agentAt(alice, address))
	h.advance(metastore.HeartbeatTimeout - tick)
	equalList(h, list(agent), h.agents(metastore.AgentFilter{}), "an agent is live 1 ms before HeartbeatTimeout")
	h.advance(tick)
	equalList(h, nil, h.agents(metastore.AgentFilter{}), "an agent is stale at HeartbeatTimeout")
	h.advance(400 * 24 * time.Hour)
	h.register(bob)
	h.deregister(bob)
	equalList(h, list(agent), h.agents(everyAgent), "IncludeStale lists an agent however stale")
	equal(h, agent, h.agent(alice), "GetAgent returns an agent however stale")
	agent = h.heartbeat(agent)
	equalList(h, list(agent), h.agents(metastore.AgentFilter{}), "a heartbeat makes a stale agent live")
	equalList(h, list(agent), listedBy(h, h.openSkewed(-time.Hour)), "an agent whose heartbeat is ahead of the reader's clock is live")
}

func listedBy(h *harness, s *metastore.Store) []metastore.AgentInfo {
	h.Helper()
	agents, err := s.ListAgents(h.ctx, metastore.AgentFilter{})
	h.ok(err, "listing agents succeeds")
	return agents
}

func agentFilters(h *harness) {
	var all []metastore.AgentInfo
	for range 2 {
		h.advance(metastore.HeartbeatTimeout)
		for _, place := range [][2]string{{"g", "z"}, {"g", "z2"}, {"g2", "z"}, {"G", "Z"}, {"", ""}} {
			all = append(all, h.heartbeat(metastore.AgentInfo{ID: strconv.Itoa(14 - len(all)), AgentGroup: place[0], AvailabilityZone: place[1]}))
		}
	}
	slices.SortFunc(all, func(a, b metastore.AgentInfo) int { return strings.Compare(a.ID, b.ID) })
	for _, group := range list("", "g", "%") {
		for _, zone := range list("", "z", "_") {
			for _, stale := range list(false, true) {
				f := metastore.AgentFilter{AgentGroup: group, AvailabilityZone: zone, IncludeStale: stale}
				want := where(all, func(a metastore.AgentInfo) bool {
					return selects(group, a.AgentGroup) && selects(zone, a.AvailabilityZone) && (stale || a.LastHeartbeat.Equal(h.now()))
				})
				equalList(h, want, h.agents(f), fmt.Sprintf("agents match every field of %+v, and sort bytewise by ID", f))
			}
		}
	}
}

func liveAddressIsRefused(h *harness) {
	h.heartbeat(agentAt(alice, address))
	h.advance(metastore.HeartbeatTimeout / 2)
	holder := agentAt(alice, address)
	holder.StartedAt = start
	want := list(h.heartbeat(holder), h.heartbeat(agentAt(bob, otherAddress)))
	h.advance(metastore.HeartbeatTimeout - tick)
	const rule = "an address is refused until HeartbeatTimeout after its holder's last heartbeat"
	h.is(h.b.RegisterAgent(h.ctx, metastore.AgentInfo{ID: "carol", Address: address, AgentGroup: "other"}), metastore.ErrConflict, rule)
	h.is(h.b.RegisterAgent(h.ctx, agentAt(bob, address)), metastore.ErrConflict, rule)
	h.is(h.b.RegisterAgent(h.ctx, agentAt("carol", otherAddress)), metastore.ErrConflict, "an agent that was refused a move keeps its address")
	equalList(h, want, h.agents(everyAgent), "a refused registration changes nothing")
}

func staleHolderIsDeregistered(h *harness) {
	h.createTopic(orders, 1)
	h.heartbeat(agentAt(alice, address))
	lease := h.acquireFor(leader, alice, time.Hour)
	h.advance(metastore.HeartbeatTimeout)
	h.swap()
	next := h.heartbeat(agentAt(bob, address))
	h.swap()
	equalList(h, list(next), h.agents(everyAgent), "taking a stale agent's address deregisters it")
	equalList(h, list(ended(lease)), h.leases(everyLease), "taking a stale agent's address ends its leases and keeps their epochs")
	h.is(h.a.RegisterAgent(h.ctx, agentAt(alice, address)), metastore.ErrConflict, "the former holder cannot take its address back")
	h.deregister(alice)
	h.is(h.a.RegisterAgent(h.ctx, agentAt("carol", address)), metastore.ErrConflict, "deregistering the former holder does not free the address")
	h.register(alice)
	equal(h, 2, h.acquire(leader, alice).Epoch, "the former holder comes back without its leases")
}

func addressIsFreed(h *harness) {
	h.heartbeat(agentAt(alice, address))
	h.heartbeat(agentAt(alice, otherAddress))
	h.ok(h.b.RegisterAgent(h.ctx, agentAt(bob, address)), "moving frees an agent's former address")
	h.is(h.b.RegisterAgent(h.ctx, agentAt("carol", otherAddress)), metastore.ErrConflict, "moving claims the new address")
	h.deregister(bob)
	h.ok(h.b.RegisterAgent(h.ctx, agentAt("carol", address)), "deregistering frees an agent's address")
	h.register(alice)
	h.advance(metastore.HeartbeatTimeout)
	h.ok(h.b.RegisterAgent(h.ctx, agentAt(bob, otherAddress)), "an empty address frees the former one")
	h.ok(errOf(h.b.GetAgent(h.ctx, alice)), "taking an address that a stale agent has left does not deregister it")
}
