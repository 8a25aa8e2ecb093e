package core

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/ownership"
	"github.com/metastore/metastore/coordinator/internal/schedule"
)

// leases is the state of the calls that ownership asks for, and of the audit.
type leases struct {
	claims, releases schedule.Patience
	// doubted is when an acquire last had an unknown outcome, and audited when the last audit began.
	doubted, audited time.Time
	audits           int // under way
	// doubtedTopics are those of all such acquires, sorted.
	doubtedTopics []string
}

func (l *leases) doubt(now time.Time, keys []metastore.LeaseKey) {
	l.doubted = now
	for _, key := range keys {
		if at, known := slices.BinarySearch(l.doubtedTopics, key.Topic); !known {
			l.doubtedTopics = slices.Insert(l.doubtedTopics, at, key.Topic)
		}
	}
}

func (m *Machine) advanceLeases() {
	for b := m.owned.NextRenewal(&m.tick); b != nil; b = m.owned.NextRenewal(&m.tick) {
		m.acquire(b.Keys, schedule.SafeFor(m.cfg.LeaseTTL)-m.cfg.LeaseTTL/4, func(got []metastore.PartitionLease, err error) {
			m.owned.Renewed(m.now(), b, got, err)
			// After a crash the leases should be free by the time that the member counts as absent.
			if err == nil && m.cfg.SessionTimeout == 0 {
				m.beats.Change(false)
			}
		})
	}
	for terms := m.owned.NextRelease(&m.tick); terms != nil; terms = m.owned.NextRelease(&m.tick) {
		m.release(terms)
	}
	if !m.inGroup(m.now()) || m.leaving.begun {
		return
	}
	if b := m.owned.NextClaim(&m.tick); b != nil {
		m.claim(b)
	}
	m.advanceAudit()
}

func (m *Machine) acquire(keys []metastore.LeaseKey, timeout time.Duration, then func([]metastore.PartitionLease, error)) {
	id, ttl := m.cfg.AgentID(), m.cfg.LeaseTTL
	query(m, "AcquirePartitionLeases", timeout, func(ctx context.Context, store *metastore.Store) ([]metastore.PartitionLease, error) {
		return store.AcquirePartitionLeases(ctx, keys, id, ttl)
	}, func(got []metastore.PartitionLease, err error) {
		if errors.Is(err, metastore.ErrNotFound) { // it has been deregistered, which a survey will show
			m.survey.requested = true
		} else if err != nil {
			m.leases.doubt(m.now(), keys)
			m.warn("acquiring leases", err)
		}
		then(got, err)
	})
}

func (m *Machine) claim(b *ownership.Batch) {
	m.acquire(b.Keys, m.leases.claims.Timeout(m.cfg.Timings), func(got []metastore.PartitionLease, err error) {
		m.leases.claims.Note(m.now().Sub(b.Sent))
		kept := m.owned.Claimed(m.now(), b, got, err)
		if kept > 0 {
			m.log(slog.LevelInfo, "took partitions", slog.Int("count", kept))
		}
		m.noteClaim(b.Sent, kept, err == nil && kept == len(got))
		// The first release's members pick among the free keys, and may have picked the same ones.
		if err == nil && len(got) < len(b.Keys) && m.survey.leasesListed {
			m.survey.requested = true
		}
	})
}

func (m *Machine) release(terms []metastore.PartitionLease) {
	sent := m.now()
	write(m, "ReleasePartitionLeases", m.leases.releases.Timeout(m.cfg.Timings), func(ctx context.Context, store *metastore.Store) error {
		return store.ReleasePartitionLeases(ctx, terms)
	}, func(err error) {
		m.leases.releases.Note(m.now().Sub(sent))
		m.noteRelease(sent, err)
		if m.owned.Released(m.now(), terms, err) {
			m.free.toSend = true
		}
		if err != nil { // heartbeats report an outage
			m.log(slog.LevelDebug, "releasing leases failed", slog.Any("error", err))
		}
	})
}

// advanceAudit looks for leases in the member's name that it is not working on. An acquire of unknown
// outcome may apply at any later time, so after one it looks at doubling intervals. Where looking is
// cheap, it also does once in a TTL.
func (m *Machine) advanceAudit() {
	l := &m.leases
	if l.audited.IsZero() {
		l.audited = m.beats.JoinedAt
	}
	due := m.cfg.IndexedLeases && m.reached(l.audited.Add(m.cfg.LeaseTTL)) ||
		!l.doubted.IsZero() && m.reached(l.audited.Add(max(m.cfg.PollInterval, l.audited.Sub(l.doubted))))
	if l.audits > 0 || !due {
		return
	}
	l.audited = m.now()
	filters := []metastore.LeaseFilter{{AgentID: m.cfg.AgentID()}}
	if !m.cfg.IndexedLeases {
		filters = m.leaseFilters(l.doubtedTopics, m.cfg.AgentID())
	}
	for _, filter := range filters {
		l.audits++
		query(m, "ListPartitionLeases", m.readTimeout(), func(ctx context.Context, store *metastore.Store) ([]metastore.PartitionLease, error) {
			return store.ListPartitionLeases(ctx, filter)
		}, func(listed []metastore.PartitionLease, err error) {
			if l.audits--; err != nil {
				l.doubted = m.now()
			}
			for _, lease := range listed {
				if m.owned.Claiming(lease.LeaseKey) {
					l.doubted = m.now() // the claim's reply will say, or else the next audit
				} else if m.owned.Stray(m.now(), lease) {
					m.log(slog.LevelWarn, "releasing a lease in this member's name that it is not working on",
						append(Describe(lease.Fence()), slog.String("lease_group", lease.ConsumerGroup))...)
				}
			}
		})
	}
}

// Describe returns the attributes that name a term in a log.
func Describe(f metastore.Fence) []slog.Attr {
	return []slog.Attr{slog.String("topic", f.Topic), slog.Int("partition", int(f.Partition)), slog.Int64("epoch", f.Epoch)}
}

func (m *Machine) handlerReturned(run ownership.RunID, fence metastore.Fence, err error, yields bool) {
	switch restartIn := m.owned.Returned(m.now(), run, err, yields); {
	case restartIn == 0:
	case yields:
		m.log(slog.LevelWarn, "handler yielded its partition", append(Describe(fence), slog.Any("error", err))...)
	default:
		m.log(slog.LevelError, "handler ended early", append(Describe(fence), slog.Any("error", err), slog.Duration("restart_in", restartIn))...)
	}
}
