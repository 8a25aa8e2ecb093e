package main

import (
	"slices"
	"strings"
)

// The conformance cases that cannot be checked on some backend, as the start of Subject/Case.
const (
	longWait = "Durability/ServerExpiresNothingAfterAMinute"
	restart  = "Durability/RestartOfTheServer"
	cluster  = "StaleReads/EveryMemberOfACluster"
)

var needNetwork = []string{"Faults/", "LostReplies/", "StaleReads/", "Leaks/CloseLeavesNoConnections", restart}

// needOptional are the cases of the optional interfaces that the etcd example leaves out.
var needOptional = []string{
	"Sessions/", "Notifications/", "Placement/", "Log/", "Leaks/CompactionLeavesNoKeys", "Leaks/EmptyTokenLeavesNoKeys",
	"Queues/Append", "Queues/Replace", "Queues/Session", "Queues/ExpireAgent",
	"Paging/OverAThousandPins", "Races/Sessions", "Races/Placement", "Races/Log", "Races/AppendSegments",
	"LostReplies/Sessions", "LostReplies/Placement", "LostReplies/Log", "LostReplies/AppendSegments",
}

// expectedSkips has, by backend, the skips beside those of longWait and cluster, which every one has.
var expectedSkips = map[string][]string{
	"memory":   append([]string{"Leaks/DeleteTopicLeavesNoKeys", "Leaks/CompactionLeavesNoKeys", "Leaks/DeregisterAgentLeavesNoKeys", "Leaks/EmptyTokenLeavesNoKeys", "Reopening/NewerFormat", "Reopening/FirstOpenThat"}, needNetwork...),
	"sqlite":   needNetwork,
	"dynamodb": {restart}, // the emulator keeps its data in memory
	"etcd":     needOptional,
}

// maySkip reports whether a case is one that is known not to be checkable on the row's backend.
func (r *row) maySkip(name string) bool {
	expected := append([]string{longWait, cluster}, expectedSkips[r.Name]...)
	if r.started == nil && r.install == nil { // a server of the user's is never restarted
		expected = append(expected, restart)
	}
	return slices.ContainsFunc(expected, func(start string) bool { return strings.HasPrefix(name, start) })
}
