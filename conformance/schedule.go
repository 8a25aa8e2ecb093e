package conformance

import (
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/metastore/metastore/conformance/internal/harness"
)

// runner runs the suite as subtests. It calls t.Run from many goroutines and never calls t.Parallel, so that
// -parallel does not limit it and newDSN may call t.Setenv.
type runner struct {
	cfg    config
	newDSN func(*testing.T) string
	slots  *slots
	// factory is held while newDSN runs, and while the clean-ups that it registered do.
	factory sync.Mutex
}

// subjectTest is the subtest of a subject. It stays open until each of its cases has had its turn.
type subjectTest struct {
	harness.Subject
	// t is nil if -run leaves the subject out.
	t       *testing.T
	pending sync.WaitGroup
	ended   chan struct{}
	results []Result
}

// job is one case of a subject.
type job struct {
	subject *subjectTest
	index   int
}

func (j job) demand() harness.Demand { return j.subject.DemandOf(j.subject.Cases[j.index]) }

// run returns the results in the order of the subjects. Those of cases that did not run are zero.
func (r *runner) run(t *testing.T, subjects []harness.Subject) (results []Result) {
	var tests []*subjectTest
	for _, s := range subjects {
		tests = append(tests, beginSubject(t, s))
	}
	r.startAll(sharingJobs(tests))
	// A subject is not quiet until it has ended, since a case whose newDSN called t.Parallel runs only then.
	for _, s := range tests {
		if len(s.jobs(harness.Alone)) == 0 {
			<-s.ended
		}
	}
	for _, s := range tests {
		r.startAll(s.jobs(harness.Alone))
		<-s.ended
		results = append(results, s.results...)
	}
	return results
}

func beginSubject(t *testing.T, subject harness.Subject) *subjectTest {
	s := &subjectTest{Subject: subject, ended: make(chan struct{}), results: make([]Result, len(subject.Cases))}
	s.pending.Add(len(s.Cases))
	begun := make(chan *testing.T)
	go func() {
		defer close(s.ended)
		t.Run(s.Name, func(t *testing.T) {
			begun <- t
			s.pending.Wait()
		})
	}()
	select {
	case s.t = <-begun:
	case <-s.ended:
	}
	return s
}

// jobs returns the subject's cases that make one of the demands.
func (s *subjectTest) jobs(demands ...harness.Demand) (jobs []job) {
	if s.t == nil {
		return nil
	}
	for i := range s.Cases {
		if j := (job{s, i}); slices.Contains(demands, j.demand()) {
			jobs = append(jobs, j)
		}
	}
	return jobs
}

// sharingJobs returns the cases that may run side by side, nearly in the order of their subjects. Those that mostly
// wait move to the front, behind the two cases that show whether the stores are independent.
func sharingJobs(tests []*subjectTest) []job {
	var working, waiting []job
	for _, s := range tests {
		working = append(working, s.jobs(harness.Light, harness.Busy, harness.Crowded)...)
		waiting = append(waiting, s.jobs(harness.Waiting)...)
	}
	return slices.Insert(working, min(2, len(working)), waiting...)
}

// startAll starts each case as soon as there is room for it.
func (r *runner) startAll(line []job) {
	var demands []harness.Demand
	for _, j := range line {
		demands = append(demands, j.demand())
	}
	for len(line) > 0 {
		i, leave := r.slots.takeNext(demands)
		r.start(line[i], leave)
		line, demands = slices.Delete(line, i, i+1), slices.Delete(demands, i, i+1)
	}
}

// start runs a case in the background. leave frees the slots that were taken for it.
func (r *runner) start(j job, leave func()) {
	s, c := j.subject, j.subject.Cases[j.index]
	unlock := r.lockFactory()
	go func() {
		// If newDSN calls t.Parallel, t.Run returns at once, and the subtest goes on when its subject ends.
		var paused atomic.Bool
		defer s.pending.Done()
		defer func() { leave() }()
		defer unlock()
		defer paused.Store(true)
		s.t.Run(c.Name, func(t *testing.T) {
			dsn := r.newStore(t, unlock)
			if paused.Load() {
				defer r.slots.take(j.demand())()
			}
			result := runCase(t.Context(), r.cfg, dsn, s.Subject, c)
			if r.slots.hasClashed(t) { // The result means nothing, so the case runs again by itself.
				leave()
				leave = r.slots.take(harness.Alone)
				result = runCase(t.Context(), r.cfg, r.newStore(t, r.lockFactory()), s.Subject, c)
			}
			s.results[j.index] = result
			deliver(t, result)
		})
	}()
}

// lockFactory returns a function that unlocks, and that may be called again.
func (r *runner) lockFactory() (unlock func()) {
	r.factory.Lock()
	return sync.OnceFunc(r.factory.Unlock)
}

// newStore calls newDSN and then unlocks the factory. It notes what the call shows about the stores' independence.
func (r *runner) newStore(t *testing.T, unlock func()) string {
	defer unlock()
	// Clean-ups run last to first, so these two enclose those of newDSN.
	unlockAfterCleanUps := func() {}
	t.Cleanup(func() { unlockAfterCleanUps() })
	before := processState()
	dsn := r.newDSN(t)
	t.Cleanup(func() { unlockAfterCleanUps = r.lockFactory() })
	r.slots.noteStore(t, dsn, !slices.Equal(before, processState()))
	return dsn
}

// processState returns what t.Setenv and t.Chdir change.
func processState() []string {
	return append(os.Environ(), harness.Known(os.Getwd()))
}

// deliver ends a subtest as its case ended.
func deliver(t *testing.T, result Result) {
	switch result.Outcome {
	case Failed:
		t.Fatal(result.Message)
	case Skipped:
		t.Skip(result.Message)
	case Passed:
	}
}
