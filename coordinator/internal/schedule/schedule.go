// Package schedule has the coordinator's timings, and the means by which its pure parts ask to be
// woken. Nothing here reads a clock: every time is one that the caller read from its monotonic clock.
package schedule

import (
	"time"

	"github.com/metastore/metastore"
)

// Tick is one look at the clock. Whatever is not yet due leaves its time here.
type Tick struct {
	Now time.Time
	// Wake is the earliest time that was asked about and not reached, or zero.
	Wake time.Time
}

// Reached reports whether a time has come, and otherwise asks to be woken then.
func (t *Tick) Reached(at time.Time) bool {
	if !t.Now.Before(at) {
		return true
	}
	if t.Wake.IsZero() || at.Before(t.Wake) {
		t.Wake = at
	}
	return false
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.Before(b) {
		return b
	}
	return a
}

// Doubled returns the next of a series of delays, which starts at first and stops growing at longest.
func Doubled(last, first, longest time.Duration) time.Duration {
	return max(first, min(2*last, longest))
}

// Timings are a member's settings, and the times that follow from them.
type Timings struct {
	LeaseTTL, PollInterval, DrainTimeout time.Duration
	// SessionTimeout is 0 without a session.
	SessionTimeout time.Duration
}

// SafeFor is how long handlers may run after a renewal or a session's heartbeat was sent, given how
// long that lasts. The store cuts its clock to the millisecond, which can bring an expiry forward by one.
func SafeFor(lasts time.Duration) time.Duration { return lasts - lasts/8 - time.Millisecond }

// MemberTimeout is how long the member may go without a heartbeat and keep its share.
func (t Timings) MemberTimeout() time.Duration {
	if t.SessionTimeout > 0 {
		return min(t.SessionTimeout, metastore.HeartbeatTimeout)
	}
	return min(t.LeaseTTL, metastore.HeartbeatTimeout)
}

// ResendAfter is how long a heartbeat may go unanswered before another is sent beside it.
func (t Timings) ResendAfter() time.Duration { return t.MemberTimeout() / 12 }

// RetryDelay is the wait after a call has failed.
func (t Timings) RetryDelay() time.Duration { return min(t.MemberTimeout()/32, time.Second) }

// JoinPollInterval is how long a new group must have stopped growing before its members claim.
func (t Timings) JoinPollInterval() time.Duration { return min(t.PollInterval/8, 125*time.Millisecond) }

// Patience is the timeout of a series of calls. A call that hangs is given up on, but each in a row
// gets longer, so that a slow store still answers.
type Patience struct{ extended time.Duration }

// Timeout returns the timeout of the next call.
func (p *Patience) Timeout(t Timings) time.Duration {
	return max(p.extended, 2*t.PollInterval, t.MemberTimeout()/4)
}

// Note takes the time that a call took, with or without an answer.
func (p *Patience) Note(took time.Duration) { p.extended = min(2*took, time.Minute) }
