package coordinator

import "time"

// arrivals holds a new member's first claim back while the group is still growing. Instances tend to
// start together, and the first would otherwise start handlers for everything only to end most.
type arrivals struct {
	waiting bool
	since   time.Time // of the first look
	members int       // at the last look
}

// note takes a look's count of members. The wait is over for good once the count has not grown, or
// after longest.
func (a *arrivals) note(members int, longest time.Duration) {
	if a.since.IsZero() {
		a.waiting, a.since = true, time.Now()
	}
	a.waiting = a.waiting && members > a.members && time.Since(a.since) < longest
	a.members = members
}
