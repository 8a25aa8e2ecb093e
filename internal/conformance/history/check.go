package history

import (
	"errors"
	"fmt"
	"hash/maphash"
	"os"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

var (
	errIllegal   = errors.New("the history is not linearizable")
	errUndecided = errors.New("the check of the history timed out, which proves nothing")
)

var hashSeed = maphash.MakeSeed()

// Porcupine's hooks are untyped: a state is a state, an input is a step, and there is no output.
var model = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{state{}} },
	Step: func(before, input, _ any) (after []any) {
		for _, s := range before.(state).next(input.(step)) {
			after = append(after, s)
		}
		return after
	},
	Hash:              func(s any) uint64 { return maphash.Comparable(hashSeed, s.(state)) },
	DescribeOperation: func(input, _ any) string { return input.(step).String() },
	DescribeState:     func(s any) string { return s.(state).String() },
}).ToModel()

// check returns nil if some order of the calls explains every result.
func check(records []record, timeout time.Duration) error {
	var last int64
	for _, r := range records {
		if last = max(last, r.ended); r.Result.Outcome == forbidden {
			return fmt.Errorf("%s gave a result outside the contract: %s", r.Method, r.Result.Error)
		}
	}
	for key := range keyCount {
		operations := operationsOn(key, records, last)
		verdict, info := porcupine.CheckOperationsVerbose(model, operations, timeout)
		if verdict == porcupine.Ok {
			continue
		}
		where := fmt.Sprintf("on %+v", leaseKey(records[0].Topic, key))
		if verdict == porcupine.Unknown {
			return fmt.Errorf("%w, %s after %v; %s", errUndecided, where, timeout, draw(info))
		}
		return fmt.Errorf("%w %s: no order of the calls explains %s; %s", errIllegal, where, culprit(operations, info), draw(info))
	}
	return nil
}

func operationsOn(key int, records []record, last int64) []porcupine.Operation {
	operations := []porcupine.Operation{{Input: step{Call: Call{Method: finish}, outcome: succeeded}, Call: last + 1, Return: last + 2}}
	for _, r := range records {
		for _, p := range r.steps(key, records) {
			operation := porcupine.Operation{ClientId: r.client, Input: p, Call: r.began, Return: r.ended}
			if p.certainty == eventually {
				operation.Return = last + 3
			}
			operations = append(operations, operation)
		}
	}
	return operations
}

// culprit describes the first call to return of those that the longest valid order leaves out.
func culprit(operations []porcupine.Operation, info porcupine.LinearizationInfo) string {
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	first := operations[0]
	for i, operation := range operations {
		if operation.Return < first.Return && !slices.Contains(longest, i) {
			first = operation
		}
	}
	reached := model.Init()
	for _, i := range longest {
		_, reached = model.Step(reached, operations[i].Input, nil)
	}
	return fmt.Sprintf("[%v] after %s", first.Input, model.DescribeState(reached))
}

func draw(info porcupine.LinearizationInfo) string {
	file, err := os.CreateTemp("", "metastore-history-*.html")
	if err == nil {
		err = errors.Join(porcupine.Visualize(model, info, file), file.Close())
	}
	if err != nil {
		return fmt.Sprintf("its picture could not be written: %v", err)
	}
	return "see " + file.Name()
}

func (t Term) String() string {
	if !t.Live {
		return fmt.Sprintf("epoch %d, not live", t.Epoch)
	}
	return fmt.Sprintf("epoch %d, agent %d's from %ds to %ds", t.Epoch, t.Agent, t.Acquired, t.Expires)
}

func (s state) String() string {
	if s.log != "" || s.start > 0 {
		return fmt.Sprintf("%v; watermark %d; start offset %d; log %v", s.term, s.value, s.start, s.log.unpack())
	}
	return fmt.Sprintf("%v; watermark or offset %d; segments %v", s.term, s.value, s.segments)
}

func (p step) String() string {
	arguments, result := "", ""
	switch p.Method {
	case acquire, acquireBatch:
		arguments = fmt.Sprintf("agent %d, TTL %ds, clock %ds to %ds", p.Agent, p.TTL, p.Clock, p.until)
	case register, deregister, endTerm:
		arguments = fmt.Sprintf("agent %d", p.Agent)
	case getLease, listLeases:
		arguments = fmt.Sprintf("clock %ds to %ds", p.Clock, p.until)
	case release, checkFence:
		arguments = fmt.Sprintf("epoch %d", p.Epoch)
	case setWatermark, commitOffset:
		arguments = fmt.Sprintf("%d, fence of epoch %d", p.Value, p.Epoch)
	case addSegment:
		arguments = fmt.Sprintf("%d in slot %d, fence of epoch %d", p.Value, p.Slot, p.Epoch)
	case removeSegment, removeAny:
		arguments = fmt.Sprintf("slot %d, fence of epoch %d", p.Slot, p.Epoch)
	case listSegments:
		arguments, result = fmt.Sprintf("slots %v", p.slots), fmt.Sprint(" ", p.segments)
	case appendSegment, replaceSegments:
		arguments = fmt.Sprintf("%v in place of %v, fence of epoch %d", p.Segment, p.Old, p.Epoch)
	case trimLog, checkTrimmed:
		arguments, result = fmt.Sprintf("%d, fence of epoch %d", p.Segment.End+1, p.Epoch), fmt.Sprint(" ", p.value)
	case listLog, findSegment:
		result = fmt.Sprintf(" %+v", p.sightings)
	case getWatermark, getOffset, getStart:
		result = fmt.Sprint(" ", p.value)
	}
	if p.term.Epoch != 0 {
		result = " " + p.term.String()
	}
	return fmt.Sprintf("%s(%s): %s%s", p.Method, arguments, p.outcome, result)
}
