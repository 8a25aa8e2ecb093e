package bench

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	_ "github.com/metastore/metastore/backends/all"
)

// slice is how long one contender runs before the next has its turn. An iteration of a benchmark is
// one slice of each.
const slice = 100 * time.Millisecond

// contender is one way to do a piece of work. call gets a number that is new each time and, modulo
// callers, is its goroutine's own.
type contender struct {
	name    string
	callers int
	call    func(n int) error

	next      int
	elapsed   time.Duration
	latencies []time.Duration
}

func one(name string, call func(n int) error) *contender {
	return &contender{name: name, callers: 1, call: call}
}

func (c *contender) runSlice(b *testing.B) {
	latencies := make([][]time.Duration, c.callers)
	var callers errgroup.Group
	began := time.Now()
	for caller := range c.callers {
		callers.Go(func() error {
			for n, start := c.next+caller, time.Now(); start.Sub(began) < slice || n < c.next+c.callers; n += c.callers {
				if err := c.call(n); err != nil {
					return err
				}
				end := time.Now()
				latencies[caller], start = append(latencies[caller], end.Sub(start)), end
			}
			return nil
		})
	}
	require.NoError(b, callers.Wait(), c.name)
	c.elapsed += time.Since(began)
	c.next += c.callers * len(slices.MaxFunc(latencies, func(a, b []time.Duration) int { return len(a) - len(b) }))
	c.latencies = append(c.latencies, slices.Concat(latencies...)...)
}

// cost is the time that a call takes out of the whole, or one over the rate.
func (c *contender) cost() float64 { return float64(c.elapsed) / float64(len(c.latencies)) }

func (c *contender) percentile(p int) time.Duration { return c.latencies[(len(c.latencies)-1)*p/100] }

// race interleaves contenders, after a slice of each to warm up, and reports their figures.
func race(b *testing.B, contenders ...*contender) {
	for _, c := range contenders {
		c.runSlice(b)
		c.elapsed, c.latencies = 0, nil
	}
	for b.Loop() {
		for _, c := range contenders {
			c.runSlice(b)
		}
	}
	b.ReportMetric(0, "ns/op") // an iteration's length says nothing
	for _, c := range contenders {
		slices.Sort(c.latencies)
		b.ReportMetric(c.cost(), c.name+"-ns/op")
		b.ReportMetric(float64(c.percentile(50)), c.name+"-p50-ns")
		b.ReportMetric(float64(c.percentile(99)), c.name+"-p99-ns")
	}
}

var summary [][]string

// record adds a row to the table: the first contender's figures, those of the second, and ratios.
func record(b *testing.B, first, second *contender, ratios string) {
	work, backend, _ := strings.Cut(strings.TrimPrefix(b.Name(), "Benchmark"), "/backend=")
	figures := func(c *contender) string {
		if c == nil {
			return "-"
		}
		return fmt.Sprintf("%s %s / %s", c.name, short(c.percentile(50)), short(c.percentile(99)))
	}
	summary = append(summary, []string{work, backend, figures(first), figures(second), ratios})
}

// short keeps three digits.
func short(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}

func TestMain(m *testing.M) {
	code := m.Run()
	if len(summary) > 0 {
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
		fmt.Fprintln(table, "\nWORK\tBACKEND\tP50 / P99\tAGAINST\tRATIOS")
		for _, row := range summary {
			fmt.Fprintln(table, strings.Join(row, "\t"))
		}
		if table.Flush() != nil {
			code = 1
		}
	}
	os.Exit(code)
}
