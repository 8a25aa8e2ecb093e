// Package membership decides who is in the group: when this member sends heartbeats and how long they
// cover it, and which of its peers are present, absent or to be expired. It does no I/O.
//
// All silence is timed on this member's monotonic clock, and only while its own heartbeats succeed.
package membership

import (
	"time"

	"github.com/metastore/metastore/coordinator/internal/schedule"
)

// beatsPerTimeout is how many heartbeats a member sends in the shortest timeout of its group.
const beatsPerTimeout = 4

// Heartbeat is one that has been sent.
type Heartbeat struct {
	Number int64
	// Registration counts the member's tries to register. A session's ID is made from it.
	Registration int64
	// Registers is set until a heartbeat of this registration has succeeded.
	Registers bool
	Sent      time.Time
}

// Heartbeats is this member's own side of its membership.
type Heartbeats struct {
	last     Heartbeat
	answered bool // the last has succeeded or failed
	failedAt time.Time
	// registerWait is how long the last registration may go unanswered. It grows, because only the
	// newest try counts.
	registerWait time.Duration
	// latency is how long the last success took.
	latency time.Duration
	changed bool
	urgent  bool

	// Acked is the newest heartbeat that succeeded, and AckedAt is when the last success came.
	Acked   Heartbeat
	AckedAt time.Time
	// JoinedAt is when this registration first succeeded, or zero while the member is not registered.
	JoinedAt time.Time
}

// Joined reports whether the member is registered, as far as it knows.
func (h *Heartbeats) Joined() bool { return !h.JoinedAt.IsZero() }

// Deregistered notes that the registration is gone. The next heartbeat starts another.
func (h *Heartbeats) Deregistered() {
	h.JoinedAt, h.urgent, h.registerWait = time.Time{}, true, 0
	h.last.Registration++
}

// Change asks for a heartbeat soon, or if urgent at once.
func (h *Heartbeats) Change(urgent bool) { h.changed, h.urgent = true, h.urgent || urgent }

// NextNumber is the number of the first heartbeat that will carry a change made now.
func (h *Heartbeats) NextNumber() int64 { return h.last.Number + 1 }

// Next returns a heartbeat to send, if one is due. shortest is the shortest timeout in the group.
func (h *Heartbeats) Next(tick *schedule.Tick, t schedule.Timings, shortest time.Duration) (beat Heartbeat, due bool) {
	interval := shortest / beatsPerTimeout
	at := h.last.Sent.Add(interval)
	switch {
	case h.last.Number == 0:
	case !h.answered && h.last.Registers && t.SessionTimeout > 0:
		at = h.last.Sent.Add(h.registerWait)
	case !h.answered:
		at = h.last.Sent.Add(min(max(t.ResendAfter(), 2*h.latency), interval)) // a slow store gets no more than a quick one
	case !h.failedAt.IsZero():
		at = h.failedAt.Add(min(t.RetryDelay(), interval))
	case h.urgent:
		at = tick.Now
	case h.changed:
		at = h.last.Sent.Add(min(t.PollInterval, interval) / 8)
	}
	if !tick.Reached(at) {
		return Heartbeat{}, false
	}
	h.last.Number++
	h.last.Sent, h.last.Registers = tick.Now, !h.Joined()
	if h.last.Registers && t.SessionTimeout > 0 {
		// A registration can apply late and undo later heartbeats. Under an ID of its own it at least
		// cannot bring back a state that a peer has seen.
		h.last.Registration++
		h.registerWait = schedule.Doubled(h.registerWait, t.MemberTimeout()/4, t.MemberTimeout())
	}
	h.answered, h.changed, h.urgent, h.failedAt = false, false, false, time.Time{}
	return h.last, true
}

// Current reports whether a heartbeat is of the present registration. The reply to any other says nothing.
func (h *Heartbeats) Current(beat Heartbeat) bool { return beat.Registration == h.last.Registration }

// Failed notes that a current heartbeat failed.
func (h *Heartbeats) Failed(now time.Time, beat Heartbeat) {
	if beat.Number == h.last.Number {
		h.answered, h.failedAt = true, now
	}
}

// Succeeded notes that a current heartbeat succeeded. It returns the time since the last success, and
// whether any heartbeat since then has failed or is still unanswered.
func (h *Heartbeats) Succeeded(now time.Time, beat Heartbeat) (gap time.Duration, missed bool) {
	gap, missed = now.Sub(h.AckedAt), beat.Number > h.Acked.Number+1
	if h.AckedAt, h.latency = now, now.Sub(beat.Sent); beat.Number > h.Acked.Number {
		h.Acked = beat
	}
	if !h.Joined() {
		h.JoinedAt = now
	}
	h.answered = h.answered || beat.Number == h.last.Number
	return gap, missed
}

// SessionEnds returns when the member's handlers must have ended unless another heartbeat succeeds. A
// peer starts its timer only once it has read a heartbeat, which is after that was sent.
func (h *Heartbeats) SessionEnds(t schedule.Timings) time.Time {
	return h.Acked.Sent.Add(schedule.SafeFor(t.SessionTimeout))
}

// Steady reports whether the member's own heartbeats are getting through well enough for it to judge
// a peer that has the given timeout.
func (h *Heartbeats) Steady(now time.Time, timeout time.Duration) bool {
	return h.Joined() && now.Sub(h.AckedAt) <= timeout/2
}
