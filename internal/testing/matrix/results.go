package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
)

// event is a line of "go test -json".
type event struct {
	Action, Package, Test, Output string
	Elapsed                       float64
}

type testID struct{ pkg, name string }

// results follows a run, and shows each package's verdict and the output of what failed.
type results struct {
	mu         sync.Mutex // for runs that are followed at once
	out        io.Writer
	output     map[testID][]string // of tests still running
	outcome    map[testID]event
	skipReason map[testID]string
}

func newResults(out io.Writer) *results {
	return &results{out: out, output: map[testID][]string{}, outcome: map[testID]event{}, skipReason: map[testID]string{}}
}

func (r *results) goTest(cmd *exec.Cmd) error {
	stream, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := errors.Join(r.follow(stream), cmd.Wait()); err != nil {
		return fmt.Errorf("go test: %w", err)
	}
	return nil
}

func (r *results) follow(stream io.Reader) error {
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		var e event
		if json.Unmarshal(lines.Bytes(), &e) != nil {
			e.Output = lines.Text() + "\n"
		}
		r.note(e)
	}
	return lines.Err()
}

func (r *results) note(e event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := testID{e.Package, e.Test}
	switch {
	case e.Test == "" && e.Action == "fail": // a panic or a timeout leaves tests unfinished
		for running := range r.output {
			if running.pkg == e.Package {
				r.finish(running, e)
			}
		}
	case e.Test == "":
		if e.Output != "PASS\n" && !strings.HasSuffix(e.Output, "[no test files]\n") {
			fmt.Fprint(r.out, e.Output)
		}
	case e.Action == "output" && !strings.HasPrefix(e.Output, "=== "), e.Action == "run":
		r.output[id] = append(r.output[id], e.Output)
	case e.Action == "pass", e.Action == "fail", e.Action == "skip":
		r.finish(id, e)
	}
}

func (r *results) finish(id testID, e event) {
	if e.Action == "fail" {
		fmt.Fprint(r.out, strings.Join(r.output[id], ""))
	}
	// A suite's subjects may be spread over two passes.
	earlier := r.outcome[id]
	if e.Elapsed += earlier.Elapsed; earlier.Action == "fail" {
		e.Action = earlier.Action
	}
	r.outcome[id] = e
	if e.Action == "skip" {
		r.skipReason[id], _, _ = strings.Cut(strings.TrimSpace(strings.Join(r.output[id], "")), "\n")
	}
	delete(r.output, id)
}

// count tallies the tests that a predicate selects, by outcome.
func (r *results) count(selects func(testID) bool) map[string]int {
	tally := map[string]int{}
	for id, e := range r.outcome {
		if selects(id) {
			tally[e.Action]++
		}
	}
	return tally
}

// summarise prints the totals and the table. A skip that the backend's row does not expect is an error.
func (r *results) summarise(rows []*row) error {
	all := r.count(func(testID) bool { return true })
	fmt.Fprintf(r.out, "\n%d passed, %d failed, %d skipped\n\n", all["pass"], all["fail"], all["skip"])
	table := tabwriter.NewWriter(r.out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "BACKEND\tSERVER\tSUITE\tPASSED\tNOT CHECKED\tTIME")
	var err error
	for _, row := range rows {
		suite := r.outcome[testID{row.pkg(), row.suite}]
		var unexpected []string
		cases := r.count(func(id testID) bool {
			name, inSuite := strings.CutPrefix(id.name, row.suite+"/")
			isCase := id.pkg == row.pkg() && inSuite && strings.Count(name, "/") == 1
			if isCase && r.outcome[id].Action == "skip" && !row.maySkip(name) {
				unexpected = append(unexpected, fmt.Sprintf("\n\t%s: %s", name, r.skipReason[id]))
			}
			return isCase
		})
		verdict := map[string]string{"pass": "passed", "fail": "FAILED"}[suite.Action]
		if row.missing == nil && (suite.Action == "skip" || len(unexpected) > 0) {
			slices.Sort(unexpected)
			verdict, err = "SKIPPED CASES", errors.Join(err, fmt.Errorf("the suite skipped cases on %s%s", row.Name, strings.Join(unexpected, "")))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d/%d\t%d\t%.0fs\n", row.Name, cmp.Or(row.server, "NO SERVER"), cmp.Or(verdict, "NOT RUN"),
			cases["pass"], cases["pass"]+cases["fail"]+cases["skip"], cases["skip"], suite.Elapsed)
	}
	return errors.Join(err, table.Flush())
}
