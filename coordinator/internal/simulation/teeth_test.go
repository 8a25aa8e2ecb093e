package simulation

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// planted is a fault, put into the coordinator's source by replacing some text. In the replacement,
// FAULT is true only while that fault is being tried, so that one build serves them all.
type planted struct {
	name, file, original, replacement string
	// caughtBy is the test that must fail.
	caughtBy string
}

var faults = []planted{
	{"a handler starts on a released term", "ownership/acquires.go", "s.releases.asked(lease) ||", "!FAULT && s.releases.asked(lease) ||", "TestAnOldRenewal"},
	{"each run of a crash loop gets a share", "membership/seating.go", "if m.Run < latest[m.Name]", "if !FAULT && m.Run < latest[m.Name]", "TestARestartCosts"},
	{"a member that cannot acquire keeps its share", "core/stall.go", "if stalled == s.announced", "if FAULT || stalled == s.announced", "TestTheOthersRun"},
	{"timestamps decide who is reaped", "membership/reaper.go", "sent.Sub(s.since) >= ReapAfter", "sent.Sub(s.since) >= ReapAfter || FAULT && agents[0].LastHeartbeat.Sub(agent.LastHeartbeat) >= ReapAfter", "TestNoWrongClockGets"},
	{"silence in an outage counts", "membership/peers.go", "if gap > peer.Timeout/2", "if !FAULT && gap > peer.Timeout/2", "TestAfterAnOutage"},
	{"renewals are resent while they are slow", "ownership/acquires.go", "max(left-left/4, s.RetryDelay())", "map[bool]time.Duration{true: s.ResendAfter(), false: max(left-left/4, s.RetryDelay())}[FAULT]", "TestASlowStore"},
	{"releases go a few at a time", "ownership/releases.go", "len(leases) == releaseBatchSize", "FAULT && len(leases) == 8 || len(leases) == releaseBatchSize", "TestManyPartitionsMove"},
	{"a poll reads every agent", "core/survey.go", "return store.FindAgents(", "if FAULT {\n_, _ = store.ListAgents(ctx, metastore.AgentFilter{IncludeStale: true})\n}\nreturn store.FindAgents(", "TestReadsDoNotGrow"},
	{"only the group's own dead are reaped", "core/reaping.go", "m.reached(m.beats.JoinedAt.Add(firstSweep))", "!FAULT && m.reached(m.beats.JoinedAt.Add(firstSweep))", "TestTheDeadOf"},
	{"an address is never shared", "core/joining.go", "ok && agent.Address ==", "ok && !FAULT && agent.Address ==", "TestTwoCoordinators"},
	{"a stray is released in silence", "core/leases.go", "m.owned.Stray(m.now(), lease) {", "m.owned.Stray(m.now(), lease) && !FAULT {", "TestALeaseThatAHandlerTook"},

	{"a lease is timed from its reply", "ownership/acquires.go", "renewed: b.Sent,", "renewed: map[bool]time.Time{true: now, false: b.Sent}[FAULT],", "TestALateGrantIsTimed"},
	{"a session is timed from its reply", "membership/heartbeats.go", "return h.Acked.Sent.Add(", "return map[bool]time.Time{true: h.AckedAt, false: h.Acked.Sent}[FAULT].Add(", "TestALateHeartbeatIsTimed"},
	{"a claim outlives its session", "ownership/ownership.go", "func(metastore.Fence) bool { return true }",
		"func(f metastore.Fence) bool { return !FAULT || s.byKey[f.LeaseKey] == nil || s.byKey[f.LeaseKey].run != 0 }", "TestAGrantThatOutlives"},
	{"an expiry has no condition", "core/watch.go", "return store.ExpireAgent(ctx, seen)", "if FAULT {\nreturn store.DeregisterAgent(ctx, seen.ID)\n}\nreturn store.ExpireAgent(ctx, seen)", "TestAnExpiryThatArrivesLate"},
	{"an acquire of unknown outcome is forgotten", "core/leases.go", "!l.doubted.IsZero() &&", "!FAULT && !l.doubted.IsZero() &&", "TestAnAcquireThatAppliesLate"},
}

// TestTheSimulationCatchesPlantedFaults builds these tests again with the faults in the source.
func TestTheSimulationCatchesPlantedFaults(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles the coordinator again")
	}
	dir, sources := t.TempDir(), map[string]string{}
	for _, f := range faults {
		path, err := filepath.Abs(filepath.Join("..", f.file))
		require.NoError(t, err)
		if sources[path] == "" {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			sources[path] = string(text)
		}
		require.Equal(t, 1, strings.Count(sources[path], f.original), "the place for %q", f.name)
		sources[path] = strings.Replace(sources[path], f.original, strings.ReplaceAll(f.replacement, "FAULT", fmt.Sprintf("(plantedFault == %q)", f.name)), 1)
		folder := filepath.Dir(path)
		sources[filepath.Join(folder, "planted.go")] = fmt.Sprintf("package %s\nimport \"os\"\nvar plantedFault = os.Getenv(\"PLANTED_FAULT\")\n", filepath.Base(folder))
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, text := range sources {
		overlay.Replace[path] = filepath.Join(dir, fmt.Sprint(len(overlay.Replace), ".go"))
		require.NoError(t, os.WriteFile(overlay.Replace[path], []byte(text), 0o644))
	}
	text, err := json.Marshal(overlay)
	require.NoError(t, err)
	overlayFile, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "planted.test")
	require.NoError(t, os.WriteFile(overlayFile, text, 0o644))
	out, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", overlayFile, "-o", binary).CombinedOutput()
	require.NoError(t, err, string(out))

	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			tests := exec.CommandContext(t.Context(), binary, "-test.run=^"+f.caughtBy, "-test.failfast", "-test.parallel=1")
			tests.Env = append(os.Environ(), "PLANTED_FAULT="+f.name)
			out, err := tests.CombinedOutput()
			require.Error(t, err, "%s passes", f.caughtBy)
			require.Contains(t, string(out), "--- FAIL: "+f.caughtBy)
			require.NotContains(t, string(out), "panic:")
			t.Log(string(out[:min(len(out), 400)]))
		})
	}
}
