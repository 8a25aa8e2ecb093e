package history

import "slices"

// record is a finished call. began and ended come from one counter, so they order all calls.
type record struct {
	Call
	Result       Result
	client       int
	began, ended int64
	until        Tick
	// backlog is the offset of the log's first append.
	backlog int64
}

// overlaps reports whether other can have taken effect during r.
func (r record) overlaps(other record) bool {
	return other.began != r.began && other.began < r.ended && (other.ended > r.began || other.Result.Outcome == Unknown)
}

// steps splits a call into what the contract makes atomic on one key.
func (r record) steps(key int, all []record) []step {
	everyKey := r.Method == acquireBatch || r.Method == listLeases || r.Method == register || r.Method == deregister
	if r.Key != key && !everyKey || r.Result.Outcome == Unknown && !r.Method.Writes() {
		return nil
	}
	p := step{Call: r.Call, until: r.until, outcome: r.Result.Outcome, term: r.Result.Terms[key], value: r.Result.Value, segments: r.Result.Segments}
	if p.outcome == Unknown {
		p.certainty = eventually
	}
	switch {
	case r.Method == acquire, r.Method == acquireBatch:
		return r.acquireSteps(p, all)
	case r.Method == deregister && r.racesWithAcquire(all):
		// The term may end before the registration does, and then one that slipped in ends too.
		return []step{p.as(endTerm, max(perhaps, p.certainty)), p}
	case r.Method == deleteSegments:
		return r.deleteSteps(p, all)
	case r.Method == trimLog:
		return trimSteps(p)
	case r.Method == listLog, r.Method == findSegment:
		return r.observeLog(p, all)
	case r.Method == listSegments:
		return r.observe(p, slotCount, all)
	}
	return []step{p}
}

func (p step) as(method Method, c certainty) step {
	p.Method, p.certainty = method, c
	return p
}

func (r record) racesWithAcquire(all []record) bool {
	return slices.ContainsFunc(all, func(other record) bool {
		return (other.Method == acquire || other.Method == acquireBatch) && other.Agent == r.Agent && r.overlaps(other)
	})
}

func (r record) acquireSteps(p step, all []record) []step {
	batch := r.Method == acquireBatch
	leaving := slices.ContainsFunc(all, func(other record) bool {
		return other.Method == deregister && other.Agent == r.Agent && r.overlaps(other)
	})
	p.Method = acquire
	switch {
	case batch && p.term.Epoch != 0: // even beside an error
		p.outcome, p.certainty = succeeded, certain
	case batch && p.outcome == succeeded:
		p.Method, p.outcome = acquireBatch, conflict
	case batch && p.outcome == notFound && leaving: // it returns only what it knows it got
		p.certainty = perhaps
	case p.outcome == notFound && leaving: // the registration may go before this key does
		return nil
	}
	return []step{p}
}

// deleteSteps lets each segment go at its own moment, under the fence.
func (r record) deleteSteps(p step, all []record) (steps []step) {
	if p.outcome == succeeded {
		// One more than can ever have been added is as wrong as any higher count.
		for range min(p.value, int64(len(all))+slotCount) {
			steps = append(steps, p.as(removeAny, certain))
		}
		if len(steps) == 0 {
			steps = append(steps, p.as(checkFence, certain))
		}
		return append(steps, r.observe(p.as(listSegments, certain), r.Slot, all)...) // each was gone at some point
	}
	for slot := range r.Slot {
		removal := p.as(removeSegment, max(perhaps, p.certainty))
		removal.Slot = slot
		steps = append(steps, removal)
	}
	if p.outcome != Unknown {
		steps = append(steps, p.as(checkFence, certain))
	}
	return steps
}

// observe reads the first slots. A list is no snapshot, so each slot that another call may have
// changed meanwhile is read at a moment of its own.
func (r record) observe(p step, slots int, all []record) (steps []step) {
	quiet := p
	for slot := range slots {
		quiet.slots[slot] = !slices.ContainsFunc(all, func(other record) bool {
			touches := other.Method == addSegment && other.Slot == slot && other.Result.Outcome != fenced || other.Method == deleteSegments && other.Slot > slot
			return touches && other.Key == r.Key && r.overlaps(other)
		})
		if alone := p; !quiet.slots[slot] {
			alone.slots[slot] = true
			steps = append(steps, alone)
		}
	}
	return append(steps, quiet)
}
