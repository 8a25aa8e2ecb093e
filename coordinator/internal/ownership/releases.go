package ownership

import (
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/schedule"
)

const (
	releaseBatchSize = 5000
	releaseWindow    = 4
)

// releases are the terms that the member is giving up.
type releases struct {
	queue []*release
	// pending has the terms whose release is not yet confirmed, by key.
	pending map[metastore.LeaseKey][]*release
	// highest has the highest epoch whose release was ever asked for, by key and topic ID. A reply
	// that was under way can bring such a term back long after its release was confirmed.
	highest map[metastore.Fence]int64
	calls   int
}

type release struct {
	lease metastore.PartitionLease
	at    time.Time
}

func newReleases() releases {
	return releases{pending: map[metastore.LeaseKey][]*release{}, highest: map[metastore.Fence]int64{}}
}

func withoutEpoch(lease metastore.PartitionLease) metastore.Fence {
	return metastore.Fence{LeaseKey: lease.LeaseKey, TopicID: lease.TopicID}
}

func (r *releases) asked(lease metastore.PartitionLease) bool {
	return lease.Epoch <= r.highest[withoutEpoch(lease)]
}

// pendingOn reports whether a key must not be claimed yet: that could renew the term being released.
func (r *releases) pendingOn(f metastore.Fence) bool { return len(r.pending[f.LeaseKey]) > 0 }

func (r *releases) find(lease metastore.PartitionLease) *release {
	for _, pending := range r.pending[lease.LeaseKey] {
		if pending.lease.Fence() == lease.Fence() {
			return pending
		}
	}
	return nil
}

func (r *releases) add(lease metastore.PartitionLease, at time.Time) {
	if r.find(lease) != nil {
		return
	}
	added := &release{lease, at}
	r.queue, r.pending[lease.LeaseKey] = append(r.queue, added), append(r.pending[lease.LeaseKey], added)
	r.highest[withoutEpoch(lease)] = max(r.highest[withoutEpoch(lease)], lease.Epoch)
}

// hurry ends a release's wait for a renewal.
func (r *releases) hurry(lease metastore.PartitionLease) {
	if pending := r.find(lease); pending != nil {
		pending.at = time.Time{}
	}
}

// ForgetTopic drops what is remembered of a topic that has been deleted. No unit has its ID again.
func (s *Set) ForgetTopic(id string) {
	for f := range s.releases.highest {
		if f.TopicID == id {
			delete(s.releases.highest, f)
		}
	}
}

// NextRelease returns terms to release, each on a key of its own, or nil.
func (s *Set) NextRelease(tick *schedule.Tick) (leases []metastore.PartitionLease) {
	r := &s.releases
	if r.calls == releaseWindow {
		return nil
	}
	keys := map[metastore.LeaseKey]bool{}
	r.queue = slices.DeleteFunc(r.queue, func(next *release) bool {
		if len(leases) == releaseBatchSize || keys[next.lease.LeaseKey] || !tick.Reached(next.at) {
			return false
		}
		leases, keys[next.lease.LeaseKey] = append(leases, next.lease), true
		return true
	})
	if len(leases) > 0 {
		r.calls++
	}
	return leases
}

// Released takes the reply to a release, and reports whether another member may be waiting for any
// of its keys.
func (s *Set) Released(now time.Time, leases []metastore.PartitionLease, err error) (freed bool) {
	r := &s.releases
	r.calls--
	for _, lease := range leases {
		key, done := lease.LeaseKey, r.find(lease)
		if err != nil {
			done.at, r.queue = now.Add(s.RetryDelay()), append(r.queue, done)
			continue
		}
		if r.pending[key] = slices.DeleteFunc(r.pending[key], func(other *release) bool { return other == done }); len(r.pending[key]) == 0 {
			delete(r.pending, key)
		}
		if h := s.byKey[key]; h != nil {
			h.claimAt = time.Time{}
		} else if !s.resuming[key] {
			freed = true
		}
	}
	return freed
}
