package ownership

import (
	"errors"
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/schedule"
)

const (
	// batchSize bounds one acquire, whose leases are all timed from when it was sent.
	batchSize = 1000
	// renewalWindow is how many renewals may be under way before the next waits for one to be slow.
	renewalWindow = 2
)

// Batch is one call of AcquirePartitionLeases.
type Batch struct {
	Keys []metastore.LeaseKey
	Sent time.Time
	// holdings are in step with the keys.
	holdings []*holding
}

func (b *Batch) add(h *holding, key metastore.LeaseKey) {
	b.Keys, b.holdings = append(b.Keys, key), append(b.holdings, h)
}

// Lacking reports whether the member is waiting for any lease.
func (s *Set) Lacking() bool {
	return slices.ContainsFunc(s.holdings, func(h *holding) bool { return h.run == 0 && !h.removed })
}

// ClaimSoon makes every claim due, because some lease has been released.
func (s *Set) ClaimSoon() {
	for _, h := range s.holdings {
		h.claimAt = time.Time{}
	}
}

// NextClaim returns keys to claim, or nil. One claim is under way at a time, and a key that was
// refused is tried again after a poll.
func (s *Set) NextClaim(tick *schedule.Tick) *Batch {
	if s.claims > 0 {
		return nil
	}
	var due []*holding
	held := 0
	for _, h := range s.holdings {
		if h.started() {
			held++
		}
		if h.run == 0 && !h.removed && !slices.ContainsFunc(h.unit, s.releases.pendingOn) && tick.Reached(h.claimAt) {
			due = append(due, h)
		}
	}
	slices.SortStableFunc(due, func(a, b *holding) int { return a.claimedAt.Compare(b.claimedAt) })
	b := &Batch{Sent: tick.Now}
	for _, h := range due {
		if len(b.Keys) >= batchSize {
			break
		}
		if !h.started() {
			if s.Cap > 0 && held >= s.Cap {
				continue
			}
			held++
		}
		h.claiming, h.claimedAt, h.claimAt = true, tick.Now, tick.Now.Add(s.PollInterval)
		for i, t := range h.terms {
			if t.Epoch == 0 {
				b.add(h, h.unit[i].LeaseKey)
			}
		}
	}
	if len(b.Keys) == 0 {
		return nil
	}
	s.claims++
	return b
}

// started reports whether a holding has any term, and so counts towards the cap.
func (h *holding) started() bool {
	return !h.removed && slices.ContainsFunc(h.terms, func(t term) bool { return t.Epoch != 0 })
}

// Claimed takes the reply to a claim, and returns how many leases it kept.
func (s *Set) Claimed(now time.Time, b *Batch, leases []metastore.PartitionLease, err error) (kept int) {
	s.claims--
	for i, h := range b.holdings {
		h.claiming = false
		key := b.Keys[i]
		if len(leases) == 0 || leases[0].LeaseKey != key { // they come in the order asked
			if err == nil && s.resuming[key] {
				delete(s.resuming, key)
				s.Changed, s.Replan = true, true
			}
			continue
		}
		lease := leases[0]
		leases = leases[1:]
		t, topicID := h.term(key)
		granted := term{PartitionLease: lease, renewed: b.Sent, renewAt: b.Sent.Add(s.LeaseTTL / 2)}
		if h.removed || lease.TopicID != topicID || s.releases.asked(lease) || !now.Before(s.deadline(granted)) {
			s.Stray(now, lease)
			continue
		}
		*t, kept = granted, kept+1
		s.noteDeadline(s.deadline(granted))
		s.startIfComplete(now, h)
	}
	return kept
}

// RenewSoon makes every renewal due.
func (s *Set) RenewSoon(now time.Time) {
	for _, h := range s.holdings {
		h.renewAt(now)
	}
}

func (h *holding) renewAt(at time.Time) {
	for i := range h.terms {
		h.terms[i].renewAt = at
	}
}

// NextRenewal returns keys to renew, or nil. Renewal starts when the oldest lease is half spent, and
// takes along those that are a quarter spent.
func (s *Set) NextRenewal(tick *schedule.Tick) *Batch {
	fresh := 0
	for _, b := range s.renewals {
		if !tick.Reached(b.Sent.Add(s.ResendAfter())) {
			fresh++
		}
	}
	if fresh >= renewalWindow {
		return nil
	}
	b := &Batch{Sent: tick.Now}
	s.collectRenewals(b, func(t *term) bool { return tick.Reached(t.renewAt) })
	if len(b.Keys) == 0 {
		return nil
	}
	s.collectRenewals(b, func(t *term) bool {
		return t.renewals == 0 && tick.Now.Sub(t.renewed) >= s.LeaseTTL/4 && t.renewAt.Sub(t.renewed) == s.LeaseTTL/2
	})
	s.renewals = append(s.renewals, b)
	return b
}

// collectRenewals adds the terms that are due to a batch, and says when to send each again.
//
// An unanswered renewal is either lost or slow, and sending it again would make a slow store slower.
// So it waits until a quarter of the time to its deadline is left, or until heartbeats show an outage.
func (s *Set) collectRenewals(b *Batch, due func(*term) bool) {
	for _, h := range s.holdings {
		for i := range h.terms {
			if t := &h.terms[i]; t.Epoch != 0 && !h.lost && !h.removed && len(b.Keys) < batchSize && due(t) {
				left := s.deadline(*t).Sub(b.Sent)
				t.renewals, t.renewAt = t.renewals+1, b.Sent.Add(max(left-left/4, s.RetryDelay()))
				b.add(h, t.LeaseKey)
			}
		}
	}
}

// OutageEnded makes the renewals due that were sent before a time and are still unanswered.
func (s *Set) OutageEnded(at time.Time) {
	for _, b := range s.renewals {
		if !b.Sent.Before(at) {
			continue
		}
		for i, h := range b.holdings {
			if t, _ := h.term(b.Keys[i]); t.renewed.Before(b.Sent) {
				t.renewAt = at
			}
		}
	}
	s.renewals = slices.DeleteFunc(s.renewals, func(b *Batch) bool { return b.Sent.Before(at) })
}

// Renewed takes the reply to a renewal.
func (s *Set) Renewed(now time.Time, b *Batch, leases []metastore.PartitionLease, err error) {
	s.renewals = slices.DeleteFunc(s.renewals, func(other *Batch) bool { return other == b })
	for i, h := range b.holdings {
		t, _ := h.term(b.Keys[i])
		if t.renewals--; h.removed && t.renewals == 0 {
			s.releases.hurry(t.PartitionLease)
		}
		switch {
		case len(leases) > 0 && leases[0].Fence() == t.Fence():
			if b.Sent.After(t.renewed) {
				t.PartitionLease, t.renewed, t.renewAt = leases[0], b.Sent, b.Sent.Add(s.LeaseTTL/2)
			}
			leases = leases[1:]
		case len(leases) > 0 && leases[0].LeaseKey == t.LeaseKey: // it had ended, and this is a new term
			s.lose(now, h)
			s.Stray(now, leases[0])
			leases = leases[1:]
		case err == nil || errors.Is(err, metastore.ErrNotFound): // it is another's, or gone
			s.lose(now, h)
		case t.renewed.Before(b.Sent) && t.renewals == 0:
			t.renewAt = now.Add(s.RetryDelay())
		}
	}
}

// Stray releases a term in the member's name, unless a holding has it, and reports whether it is the
// first to. A later claim may bring the same term, and will then be passed over.
func (s *Set) Stray(now time.Time, lease metastore.PartitionLease) (released bool) {
	if h := s.byKey[lease.LeaseKey]; h != nil {
		if t, _ := h.term(lease.LeaseKey); t.Fence() == lease.Fence() {
			return false
		} else if t.TopicID == lease.TopicID && t.Epoch < lease.Epoch {
			s.lose(now, h)
		}
	}
	released = !s.releases.asked(lease)
	s.releases.add(lease, now)
	return released
}

// Claiming reports whether a claim on a key is under way, so that a lease on it may be no stray.
func (s *Set) Claiming(key metastore.LeaseKey) bool {
	h := s.byKey[key]
	return h != nil && h.claiming
}
