package races

import (
	"time"

	. "github.com/metastore/metastore/conformance/internal/harness"
)

func agentContests() []Contest {
	const method, both = "RegisterAgent", aliceRecord | bobRecord | addressRecords
	settled := List(registers(Alice, Home, ""), createsTopic(2), acquires(Alice, Leader, time.Hour))
	gone := against("alice was deregistered", leaseRecords, deregisters(Alice))
	anew := against("alice was deregistered, registered anew and acquired", leaseRecords|addressRecords,
		deregisters(Alice), registers(Alice, Office, "").after(2*soon), acquires(Alice, LeaderOf(1), time.Hour))
	evicted := against("bob took the address from stale alice", both|leaseRecords, evicts(Bob, Home))
	moved := against("alice moved", addressRecords, registers(Alice, Office, "b").after(2*soon))
	return []Contest{{
		// A first registration.
		inCase: "Agents", method: method,
		rule:  "an address belongs to one agent, and an agent has one registration",
		setup: List(createsTopic(2)), call: registers(Alice, Home, "a").after(soon), touches: aliceRecord,
		rivals: List(
			against("bob took the address", both, registers(Bob, Home, "")),
			against("alice registered elsewhere and acquired", leaseRecords|addressRecords,
				registers(Alice, Office, ""), acquires(Alice, Leader, TTL))),
		afterLoss: List(against("alice was deregistered", addressRecords, deregisters(Alice))),
	}, {
		inCase: "Agents", method: method, rule: "a heartbeat is atomic, and never undoes a deregistration",
		setup: settled, call: registers(Alice, Home, "a").after(soon), touches: aliceRecord,
		rivals: List(gone, anew, evicted, moved,
			against("alice acquired", leaseRecords, acquires(Alice, LeaderOf(1), TTL))),
		afterLoss: List(gone, moved),
	}, {
		// A heartbeat with no address.
		inCase: "Agents", method: method, rule: "a heartbeat is atomic, and never undoes a deregistration",
		setup: List(enrols(Alice), createsTopic(2), acquires(Alice, Leader, time.Hour)),
		call:  registers(Alice, "", "a").after(soon), touches: aliceRecord,
		rivals: List(gone, rejoining(LeaderOf(1))),
	}, {
		// A change of address.
		inCase: "Agents", method: method, rule: "an address belongs to one agent",
		setup: settled[:1], call: registers(Alice, Office, "a").after(soon), touches: aliceRecord,
		rivals: List(
			against("bob took the new address", both, registers(Bob, Office, "")),
			against("bob took the old address from stale alice", both, evicts(Bob, Home)),
			against("alice was deregistered", addressRecords, deregisters(Alice))),
	}, {
		inCase: "Agents", method: method, rule: "only a stale agent loses its address, and is then deregistered",
		setup: settled, call: evicts(Bob, Home), touches: aliceRecord | bobRecord, cascades: true, scans: true,
		rivals: List(
			against("alice sent a heartbeat", leaseRecords|addressRecords, registers(Alice, Home, "a").after(stale)),
			against("alice moved", leaseRecords|addressRecords, registers(Alice, Office, "").after(stale)),
			against("alice was deregistered and registered anew", addressRecords, deregisters(Alice),
				registers(Alice, Home, "").after(stale)),
			against("carol took the address", 0, evicts(Carol, Home)),
			against("alice acquired", leaseRecords, acquires(Alice, LeaderOf(1), time.Hour))),
		afterLoss: List(against("bob left and alice came back", 0, deregisters(Bob),
			registers(Alice, Home, "").after(stale))),
	}, {
		inCase: "Agents", method: "DeregisterAgent",
		rule:  "deregistering ends the agent's leases, even those of racing calls, and no others",
		setup: append(List(enrols(Bob)), settled...), call: deregisters(Alice).after(soon),
		touches: aliceRecord | leaseRecords, cascades: true, scans: true,
		rivals: List(
			thenReturning(against("alice acquired", 0, acquires(Alice, LeaderOf(1), time.Hour))),
			thenReturning(against("alice renewed", 0, acquires(Alice, Leader, 2*time.Hour))),
			against("bob took over", 0, acquires(Bob, Leader, time.Hour).after(time.Hour)),
			against("alice sent a heartbeat and acquired", addressRecords, registers(Alice, Home, "a").after(2*soon),
				acquires(Alice, LeaderOf(1), time.Hour)),
			anew, moved,
			against("carol took the address from stale alice", addressRecords, evicts(Carol, Home))),
		afterLoss: List(against("alice registered anew and acquired", 0, registers(Alice, Home, "").after(2*soon),
			acquires(Alice, LeaderOf(1), time.Hour))),
	}}
}

// thenReturning registers alice at the end, which must revive nothing.
func thenReturning(r rival) rival {
	r.afterwards = List(getsAgent(Alice), enrols(Alice))
	return r
}
