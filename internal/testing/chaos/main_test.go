package chaos

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"
	"text/tabwriter"

	"go.uber.org/goleak"

	"github.com/metastore/metastore/internal/conformance/history"
	"github.com/metastore/metastore/internal/testing/durable"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// roles are filled in by the files of the systems that have signals.
var roles = testenv.Roles{}

func TestMain(m *testing.M) {
	roles.Play()
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		printTally()
		os.Exit(code)
	}))
}

// tally counts the runs that passed, by kind of fault and backend.
var tally = struct {
	sync.Mutex
	passed    map[string]map[string]int
	histories int
	total     history.Stats
}{passed: map[string]map[string]int{}}

// eachSeed runs one seed, or for "make chaos" so many. A run that is no history returns zero Stats.
func eachSeed(t *testing.T, backend testenv.Backend, kind string, full uint64, run func(*testing.T, uint64) history.Stats) {
	if os.Getenv("METASTORE_TEST_CHAOS") != "full" {
		full = 1
	}
	for seed := range full {
		t.Run(fmt.Sprintf("%s/seed=%d", kind, seed), func(t *testing.T) {
			var stats history.Stats
			t.Cleanup(func() { // the last to run, so after the checks for leaks
				if !t.Failed() && !t.Skipped() {
					note(backend.Name, kind, stats)
				}
			})
			stats = run(t, seed)
		})
	}
}

func note(backend, kind string, stats history.Stats) {
	tally.Lock()
	defer tally.Unlock()
	if tally.passed[kind] == nil {
		tally.passed[kind] = map[string]int{}
	}
	tally.passed[kind][backend]++
	tally.histories += min(stats.Calls, 1)
	tally.total.Calls += stats.Calls
	tally.total.Takeovers += stats.Takeovers
	tally.total.Refused += stats.Refused
	tally.total.Unknown += stats.Unknown
}

func printTally() {
	if os.Getenv("METASTORE_TEST_CHAOS") != "full" {
		return
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprint(table, "\nPASSED")
	for _, b := range durable.Backends {
		fmt.Fprint(table, "\t", b.Name)
	}
	for _, kind := range slices.Sorted(maps.Keys(tally.passed)) {
		fmt.Fprint(table, "\n", kind)
		for _, b := range durable.Backends {
			fmt.Fprint(table, "\t", tally.passed[kind][b.Name])
		}
	}
	fmt.Fprintf(table, "\n\n%d histories: %d calls, %d takeovers, %d refused writes, %d writes of unknown outcome\n",
		tally.histories, tally.total.Calls, tally.total.Takeovers, tally.total.Refused, tally.total.Unknown)
	_ = table.Flush() // there is nowhere else to say so
}
