package races

import (
	"fmt"
	"slices"
	"time"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/internal/conformance/op"
)

// withExamples adds a contest for each write in the table that has none.
func withExamples(contests []Contest) []Contest {
	for _, o := range op.Table() {
		covered := slices.ContainsFunc(contests, func(c Contest) bool { return c.method == string(o.Name) })
		if o.Writes && len(o.Examples) > 0 && !covered {
			contests = append(contests, ExampleContest(o))
		}
	}
	return contests
}

// ExampleContest races an operation's first example against a takeover of its first or last lease, and against the
// deletion of its topic. The example may take up to three partitions.
func ExampleContest(o op.Operation) Contest {
	prepares := action{text: "the example's records are made", do: func(a *actor) op.Result {
		a.example = o.Examples[0].Prepare(a.fixture())
		a.example.Call.Method = o.Name
		return op.Result{Outcome: op.OK}
	}}
	first := against("bob took over", 0, takesOverExample(func(int) int { return 0 }))
	last := against("bob took over the last key", 0, takesOverExample(func(n int) int { return n - 1 }))
	return Contest{
		inCase: string(o.Name), method: string(o.Name), rule: "each write checks its fence and its topic atomically",
		setup:   List(enrols(Alice), enrols(Bob), createsTopic(3), prepares),
		call:    onContents(string(o.Name), func(a *actor) op.Call { return a.example.Call }),
		touches: exampleRecords, rivals: List(first, last, deletion()), afterLoss: List(first),
	}
}

func (a *actor) fixture() op.Fixture {
	names, partitions := 0, int32(0)
	return op.Fixture{
		Owner: a.names[Alice], Rival: a.names[Bob], Do: a.callIfAble,
		NewName: func() string {
			names++
			return fmt.Sprint(a.names[Billing], "-", names)
		},
		NewPartition: func() metastore.LeaseKey {
			partitions++
			return a.key(LeaderOf(partitions - 1))
		},
	}
}

// callIfAble passes over a call that the backend lacks the ability for.
func (a *actor) callIfAble(c op.Call) op.Result {
	if !a.able(c.Method) {
		return op.Result{Outcome: op.OK}
	}
	return a.call(c)
}

// takesOverExample acquires the key of one of the example's n fences, once its lease has expired.
func takesOverExample(choose func(n int) int) action {
	return action{text: "bob acquires a key of the call", at: 2 * time.Hour, do: func(a *actor) op.Result {
		fences := a.example.Call.Fences()
		if len(fences) == 0 {
			return op.Result{Outcome: op.OK}
		}
		return a.call(op.Acquire(fences[choose(len(fences))].LeaseKey, a.names[Bob], time.Hour))
	}}
}

func readsExample() action {
	return action{text: "the call's records are read", do: func(a *actor) (last op.Result) {
		for _, read := range Where(a.example.Then, func(c op.Call) bool { return !c.Method.Writes() }) {
			last = a.callIfAble(read)
		}
		return last
	}}
}
