package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/metastore/metastore/internal/conformance/history"
	"github.com/metastore/metastore/internal/testing/durable"
)

// event is a line of "go test -json".
type event struct{ Action, Test, Output, Key, Value string }

// test is what is known of one test. A seeded run has the attributes backend, fault and stats.
type test struct {
	attributes map[string]string
	outcome    string // pass, fail, skip, or nothing if it never ended
	output     strings.Builder
}

// results holds the tests by name. The package's own output is under the empty name.
type results struct {
	tests map[string]*test
	// crash is the first line of a panic, which a timeout also is.
	crash string
}

// follow reads a run to its end, and copies its output to a log.
func (r *results) follow(stream io.Reader, log io.Writer) (logErr error) {
	r.tests = map[string]*test{}
	for lines := bufio.NewReader(stream); ; {
		line, err := lines.ReadBytes('\n')
		if len(line) > 0 {
			var e event
			if json.Unmarshal(line, &e) != nil {
				e.Output = string(line)
			}
			r.note(e)
			_, err := io.WriteString(log, e.Output)
			logErr = cmp.Or(logErr, err)
		}
		if errors.Is(err, io.EOF) {
			return logErr
		} else if err != nil {
			return err
		}
	}
}

func (r *results) note(e event) {
	t := r.tests[e.Test]
	if t == nil {
		t = &test{attributes: map[string]string{}}
		r.tests[e.Test] = t
	}
	switch e.Action {
	case "attr":
		t.attributes[e.Key] = e.Value
	case "pass", "fail", "skip":
		t.outcome = e.Action
	}
	if strings.HasPrefix(e.Output, "panic: ") || strings.HasPrefix(e.Output, "fatal error: ") {
		r.crash = cmp.Or(r.crash, strings.TrimSpace(e.Output))
	}
	if !framing.MatchString(e.Output) {
		t.output.WriteString(e.Output)
	}
}

var (
	// framing is what go test prints around the tests' own output.
	framing = regexp.MustCompile(`^(\s*(===|---) |(PASS|FAIL|exit status)\b)`)
	// message begins each thing that a test logs.
	message = regexp.MustCompile(`(?m)^ +\w+\.go:\d+: `)
	// trimmings are the parts of testify's messages that do not give the cause.
	trimmings = regexp.MustCompile(`(?s)Error Trace:.*?Error: |Received unexpected error:|\tTest: +\t\S+|Messages:`)
)

const longestCause = 300

// cause returns a test's first message, on one line. Runs log nothing before their checks.
func (t *test) cause() string {
	first := t.output.String()
	if messages := message.Split(first, 3); len(messages) > 1 {
		first = messages[1]
	}
	return strings.Join(strings.Fields(trimmings.ReplaceAllString(first, "")), " ")
}

type failure struct{ test, origin, cause string }

// failures leaves out the tests that failed only because a subtest did.
func (r *results) failures() (list []failure) {
	for _, name := range slices.Sorted(maps.Keys(r.tests)) {
		t := r.tests[name]
		f, isRun := failure{cmp.Or(name, "(the package)"), "unknown", t.cause()}, t.attributes["fault"] != ""
		switch {
		case t.outcome == "" && isRun:
			f.cause = "it did not end: " + cmp.Or(r.crash, "the tests were stopped")
		case t.outcome != "fail" || f.cause == "":
			continue
		case strings.Contains(f.cause, "harness: "):
			f.origin, f.cause = "harness", strings.Replace(f.cause, "harness: ", "", 1)
		case isRun && !strings.HasPrefix(f.cause, "panic: "):
			f.origin = "store"
		}
		if letters := []rune(f.cause); len(letters) > longestCause {
			f.cause = string(letters[:longestCause]) + "…"
		}
		list = append(list, f)
	}
	return list
}

func (r *results) print(out io.Writer) error {
	type cell struct{ fault, backend, outcome string }
	var (
		counts, faults = map[cell]int{}, map[string]bool{}
		histories      int
		total          history.Stats
	)
	for _, t := range r.tests {
		fault := t.attributes["fault"]
		if fault == "" {
			continue
		}
		faults[fault] = true
		counts[cell{fault, t.attributes["backend"], cmp.Or(t.outcome, "fail")}]++
		var stats history.Stats
		if t.outcome == "pass" && json.Unmarshal([]byte(t.attributes["stats"]), &stats) == nil && stats.Calls > 0 {
			histories++
			total.Calls += stats.Calls
			total.Takeovers += stats.Takeovers
			total.Refused += stats.Refused
			total.Unknown += stats.Unknown
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprint(table, "\nPASSED")
	for _, b := range durable.Backends {
		fmt.Fprint(table, "\t", b.Name)
	}
	for _, fault := range slices.Sorted(maps.Keys(faults)) {
		fmt.Fprint(table, "\n", fault)
		for _, b := range durable.Backends {
			fmt.Fprint(table, "\t", counts[cell{fault, b.Name, "pass"}])
			if n := counts[cell{fault, b.Name, "fail"}]; n > 0 {
				fmt.Fprintf(table, ", %d FAILED", n)
			}
			if n := counts[cell{fault, b.Name, "skip"}]; n > 0 {
				fmt.Fprintf(table, ", %d skipped", n)
			}
		}
	}
	fmt.Fprintf(table, "\n\n%d histories: %d calls, %d takeovers, %d refused writes, %d writes of unknown outcome\n",
		histories, total.Calls, total.Takeovers, total.Refused, total.Unknown)
	if failures := r.failures(); len(failures) > 0 {
		fmt.Fprintln(table, "\nFAILED\tFROM\tFIRST ERROR")
		for _, f := range failures {
			fmt.Fprintf(table, "%s\t%s\t%s\n", f.test, f.origin, f.cause)
		}
	}
	return table.Flush()
}
