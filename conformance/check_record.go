package conformance

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"time"
)

// resultWriter is the reporter outside go test.
type resultWriter struct {
	mu     sync.Mutex
	result Result
}

// record runs a case in a goroutine of its own, which FailNow and Skip end.
func record(subject, name string, run func(reporter)) Result {
	w := &resultWriter{result: Result{Subject: subject, Case: name, Outcome: Passed}}
	began := time.Now()
	var done sync.WaitGroup
	done.Add(1)
	go func() {
		defer done.Done()
		defer func() {
			if failure := recover(); failure != nil {
				w.Errorf("panic: %v\n%s", failure, debug.Stack())
			}
		}()
		run(w)
	}()
	done.Wait()
	w.result.Elapsed = time.Since(began)
	return w.result
}

func (w *resultWriter) note(outcome Outcome, message string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.result.Outcome != Failed {
		w.result.Outcome = outcome
	}
	w.result.Message += message
}

func (w *resultWriter) Errorf(format string, args ...any) {
	w.note(Failed, fmt.Sprintf(format, args...)+"\n")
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
