package conformance

import (
	"fmt"
	"path"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"time"
)

// resultWriter is the reporter that a case writes to. It outlasts a case that was abandoned, as
// testing.T does not.
type resultWriter struct {
	mu     sync.Mutex
	result Result
}

// record runs a case in a goroutine of its own, which FailNow and Skip end.
func record(subject, name string, run func(reporter)) Result {
	w := &resultWriter{result: Result{Subject: subject, Case: name, Outcome: Passed}}
	began := time.Now()
	var done sync.WaitGroup
	done.Go(func() {
		defer w.notePanic()
		run(w)
	})
	done.Wait()
	w.result.Elapsed = time.Since(began)
	return w.result
}

// notePanic must be deferred.
func (w *resultWriter) notePanic() {
	if failure := recover(); failure != nil {
		w.Errorf("%v", panicError(failure))
	}
}

func panicError(failure any) error {
	return fmt.Errorf("a backend does not panic, but: %v\n%s", failure, debug.Stack())
}

func (w *resultWriter) note(outcome Outcome, message string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.result.Outcome == Skipped { // what failed afterwards comes first
		message, w.result.Message = w.result.Message, message
	}
	if w.result.Outcome != Failed {
		w.result.Outcome = outcome
	}
	w.result.Message += message
}

func (w *resultWriter) verdict() (Outcome, string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.result.Outcome, strings.TrimSpace(w.result.Message)
}

func (w *resultWriter) Errorf(format string, args ...any) {
	w.note(Failed, ruleFirst(fmt.Sprintf(format, args...))+"\n")
}

func (w *resultWriter) FailNow() {
	w.note(Failed, "")
	runtime.Goexit()
}

func (w *resultWriter) Skip(args ...any) {
	w.note(Skipped, fmt.Sprintln(args...))
	runtime.Goexit()
}

func (*resultWriter) Helper() {}

var (
	testifyReport = regexp.MustCompile(`(?s)^\s*Error Trace:\t(.*?)\n\tError: +\t(.*?)(?:\n\tMessages: +\t(.*))?\n$`)
	testifyIndent = regexp.MustCompile(`\n\t +\t`)
)

// ruleFirst rewrites a report of testify's as the rule, what happened, and the place in the suite.
// It leaves other text as it is.
func ruleFirst(report string) string {
	parts := testifyReport.FindStringSubmatch(report)
	if parts == nil {
		return report
	}
	for i := range parts {
		parts[i] = testifyIndent.ReplaceAllString(parts[i], "\n")
	}
	var places []string
	for line := range strings.Lines(parts[1]) {
		place := path.Base(strings.TrimSpace(line))
		if strings.HasPrefix(place, "conformance.go:") { // the rest is the same for every case
			break
		}
		if !strings.HasPrefix(place, "harness.go:") {
			places = append(places, place)
		}
	}
	happened := strings.Replace(parts[2], "Received unexpected error:\n", "but: ", 1)
	return strings.TrimSpace(fmt.Sprintf("%s\n%s\n(checked at %s)", parts[3], strings.TrimSpace(happened), strings.Join(places, ", from ")))
}

// notCheckedSummary lists the skipped cases under their reasons, or is "" if there are none.
func notCheckedSummary(results []Result) string {
	var reasons []string
	cases := map[string]string{}
	for _, r := range where(results, func(r Result) bool { return r.Outcome == Skipped }) {
		if cases[r.Message] == "" {
			reasons = append(reasons, r.Message)
		}
		cases[r.Message] += "\n\t" + r.Subject + "/" + r.Case
	}
	var summary strings.Builder
	for _, reason := range reasons {
		summary.WriteString(reason + cases[reason] + "\n")
	}
	return summary.String()
}
