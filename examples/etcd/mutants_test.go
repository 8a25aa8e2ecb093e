package etcd

import (
	"crypto/rand"
	"flag"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/conformance"
)

// The tests in this file, bugs_test.go and cluster_test.go check the suite, not the backend. A copy
// of the example has no need of them.

var repeat = flag.Int("repeat", 1, "how often the suite must catch each mutant that races")

// mutant is the backend with one bug, the case that must catch it, and a phrase of that case's
// message that points at the bug. The suite gets no option but the one given.
type mutant struct {
	name             string
	bug              bug
	caughtBy, phrase string
	option           conformance.Option
}

var raceMutants = []mutant{
	// Check, then write.
	{"WatermarkFenceIsNotGuarded", unguarded(watermarkWrite, leases), "Races/Watermarks", "bob took over", nil},
	{"SegmentFenceIsNotGuarded", unguarded(segmentWrite, leases), "Races/Segments", "bob took over", nil},
	{"TrimFenceIsNotGuarded", unguarded(trim, leases), "Races/Segments", "bob took over", nil},
	{"CommitFenceIsNotGuarded", unguarded(commit, leases), "Races/Offsets", "bob took over", nil},
	{"ReleaseIsNotGuarded", unguarded(release, leases), "Races/Leases", "bob took over", nil},
	{"AcquireIsNotGuarded", unguarded(acquire, leases), "Races/Leases", "bob acquired", nil},
	// A guard that can match again.
	{"CommitIsGuardedByVersion", guardedByVersion(commit), "Races/Offsets", "deleted and made anew", nil},
	{"ReleaseIsGuardedByVersion", guardedByVersion(release), "Races/Leases", "deleted and made anew", nil},
	{"SegmentIsGuardedByTheEpochsValue", guardedByEpoch(segmentWrite), "Races/Segments", "deleted and made anew", nil},
	{"AcquireAcceptsAnyTopicOfTheName", intercept(weakened(acquire, requireOnlyThatTheTopicExists)), "Races/Leases", "deleted and made anew", nil},
	// Any two writes that race.
	{"HeartbeatIsAPlainPut", unguarded(heartbeat, agents), "Races/Agents", "alice was deregistered", nil},
	{"AddressIsNotGuarded", unguarded(heartbeat, addresses), "Races/Agents", "bob took the address", nil},
	{"EvictionIsNotGuarded", evictionIsUnguarded, "Races/Agents", "alice sent a heartbeat", nil},
	{"WatermarkIsAPlainPut", unguarded(watermarkWrite, partitions), "Races/Watermarks", "watermark to 30", nil},
	{"OverlapIsNotGuarded", unguarded(segmentWrite, segments), "Races/Segments", "adds segment 25-34", nil},
	{"TopicIsAPlainPut", unguarded(topicWrite, topics), "Races/Topics", "another create came", nil},
	{"CommitOutlivesItsTopic", unguarded(commit, topics), "Races/Offsets", "the topic was deleted", nil},
	// Lost replies.
	{"CommitIsResent", afterABrokenConnection(commit, request.send), "LostReplies/Offsets", "commits offset 30", nil},
	{"DeleteTopicStartsOver", afterABrokenConnection(topicDeletion, assumeItLostARace), "LostReplies/Topics", "the topic was made anew", nil},
	{"HeartbeatStartsOver", afterABrokenConnection(heartbeat, assumeItLostARace), "LostReplies/Agents", "alice was deregistered", nil},
}

var otherMutants = []mutant{
	// The server's own expiry.
	{"LeaseKeyExpires", leaseKeyExpires, "Durability/ServerExpiresNothingWithinSeconds", "no epoch is granted twice", nil},
	// Errors and contexts.
	{"CommitErrorIsNotMapped", commitErrorIsNotMapped, "Faults/ServerThatGoesMidCallIsUnavailable", "CommitOffset, with the server gone from request 2", nil},
	{"LostWriteIsAcknowledged", afterABrokenConnection(watermarkWrite, assumeItApplied), "Faults/CutConnectionIsNeverAWrongAnswer", "UpdateHighWatermark, with its connection cut at request 2", nil},
	{"DeadlineIsIgnored", contextIsIgnored(anyRequest), "Faults/FrozenServerHoldsNoCallOpenOrClose", "after its context ended", nil},
	{"ReleaseIgnoresItsDeadlineOnceItWrites", contextIsIgnored(release), "Faults/CancellingEndsACallAtAnyRequest", "ReleasePartitionLease, with the server frozen from request 2", nil},
	// Leaks.
	{"CloseLeavesTheClient", closeLeavesTheClient, "Leaks/CloseLeavesNoConnections", "leaves no connections", nil},
	{"CloseLeavesAGoroutine", closeLeavesAGoroutine, "Leaks/CloseLeavesNoGoroutines", "closeLeavesAGoroutine", nil},
	{"DeleteTopicLeavesAnIndex", commitWritesAnIndex, "Leaks/DeleteTopicLeavesNoKeys", "deleted leaves no keys", conformance.WithKeyCount(countKeys)},
	{"DeregistrationLeavesTheAddress", deregistrationLeavesTheAddress, "Leaks/DeregisterAgentLeavesNoKeys", "deregisters leaves no keys", conformance.WithKeyCount(countKeys)},
	// A store that goes back in time.
	{"CommitGoesByTheEpochAlone", commitGoesByTheEpochAlone, "Restore/ForgottenGrantIsFenced", "granted again: CommitOffset", conformance.WithSnapshot(snapshotKeys)},
	{"WatermarkIsRemembered", watermarkIsRemembered, "Restore/OpenHandlesGoBackWithTheStore", "applies when it is made again", conformance.WithSnapshot(snapshotKeys)},
	// Opening.
	{"MigrateIsIgnored", migrateIsIgnored, "Reopening/MigrateFalseCreatesNothing", "opened a store that did not exist", nil},
	{"NewerFormatIsAccepted", anyFormatIsAccepted, "Reopening/NewerFormatIsRefusedAndLeftUntouched", "a newer format is ErrIncompatible", conformance.WithNewerFormat(plantNewerFormat)},
}

var (
	slowMutant    = mutant{"AgentKeyExpires", agentKeyExpires, "Durability/ServerExpiresNothingAfterAMinute", "an agent stays registered", conformance.WithLongWait()}
	clusterMutant = mutant{"FollowersAnswerReads", readsAreSerializable, "StaleReads/EveryMemberOfAClusterSeesAWriteAtOnce", "every call after an acknowledged write", nil}
	noMutant      = mutant{name: "None", bug: func(*broken) {}}
)

func TestMutantsThatRaceAreCaught(t *testing.T) {
	t.Parallel()
	server := startServer(t)
	for _, m := range raceMutants {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			m.requireCaught(t, server.address, *repeat)
		})
	}
}

func TestOtherMutantsAreCaught(t *testing.T) {
	t.Parallel()
	server, mutants := startServer(t), otherMutants
	if longWait {
		mutants = append([]mutant{slowMutant}, mutants...)
	}
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			m.requireCaught(t, server.address, 1)
		})
	}
}

func TestStaleReadsAreCaughtOnACluster(t *testing.T) {
	t.Parallel()
	servers := startCluster(t)
	require.Contains(t, noMutant.verdicts(t, servers, clusterMutant.caughtBy, 1), "--- PASS: TestMutant/"+clusterMutant.caughtBy+" ")
	clusterMutant.requireCaught(t, servers, *repeat)
}

func (m mutant) requireCaught(t *testing.T, servers string, runs int) {
	out, caught := m.verdicts(t, servers, m.caughtBy, runs), 0
	for _, run := range strings.Split(out, "=== RUN   TestMutant\n")[1:] {
		if strings.Contains(run, "--- FAIL: TestMutant/"+m.caughtBy+" ") && strings.Contains(run, m.phrase) {
			caught++
		} else {
			t.Logf("%s did not fail with %q:\n%s", m.caughtBy, m.phrase, run)
		}
	}
	t.Logf("%s was caught in %d runs of %d", m.name, caught, runs)
	if caught != runs {
		t.Fail()
	}
}

const mutantVariable, serversVariable = "METASTORE_TEST_MUTANT", "METASTORE_TEST_MUTANT_SERVERS"

// verdicts runs one case on the mutant, and returns what go test printed. It takes a child process
// because the case's failure would otherwise be this test's.
func (m mutant) verdicts(t *testing.T, servers, name string, runs int) string {
	program, err := os.Executable()
	require.NoError(t, err)
	only := "^TestMutant$/^" + strings.ReplaceAll(name, "/", "$/^") + "$"
	child := exec.CommandContext(t.Context(), program, "-test.v", "-test.run="+only, "-test.count="+strconv.Itoa(runs))
	child.Env = append(os.Environ(), mutantVariable+"="+m.name, serversVariable+"="+servers)
	dieWithParent(child)
	out, err := child.CombinedOutput()
	require.Contains(t, []int{0, 1}, child.ProcessState.ExitCode(), "%v\n%s", err, out)
	return string(out)
}

// chosen is the mutant that this process is a child for, if any.
var chosen *mutant

func init() {
	for _, m := range slices.Concat(raceMutants, otherMutants, []mutant{slowMutant, clusterMutant, noMutant}) {
		if m.name == os.Getenv(mutantVariable) {
			chosen = &m
			metastore.Register("mutant", m.bug.opener)
		}
	}
}

// TestMutant is what the child runs.
func TestMutant(t *testing.T) {
	if chosen == nil {
		t.Skip("this runs only as a child of the tests above")
	}
	var options []conformance.Option
	if chosen.option != nil {
		options = append(options, chosen.option)
	}
	conformance.Run(t, func(*testing.T) string { return "mutant://" + os.Getenv(serversVariable) + "/" + rand.Text() }, options...)
}
