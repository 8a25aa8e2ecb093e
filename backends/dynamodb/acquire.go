package dynamodb

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/batch"
	"github.com/metastore/metastore/driver"
)

var errLeaseMoved = driver.Again(errors.New("the lease keeps changing"))

// acquisition is one agent's call for some leases. It works in rounds: one read of all that the
// open attempts depend on, then an update for each renewal and one transaction for all the grants.
type acquisition struct {
	*backend
	agentID string
	ttl     time.Duration
}

// attempt is the progress on one key.
type acquireAttempt struct {
	key     metastore.LeaseKey
	topicID string // the ID to look under; "" while none is known
	// seen is the last round's view of another agent's term.
	seen observedTerm
	// One of these settles the attempt.
	lease   metastore.PartitionLease
	refusal error
}

type observedTerm struct {
	term   driver.Term
	caller driver.Incarnation
}

func (x *acquireAttempt) settled() bool { return x.lease.Epoch != 0 || x.refusal != nil }

// write is a decided change of a attempt's lease item.
type write struct {
	attempt    *acquireAttempt
	header     topicHeader
	last, next driver.Term
}

func (b *backend) AcquirePartitionLease(ctx context.Context, k metastore.LeaseKey, agentID string, ttl time.Duration) (metastore.PartitionLease, error) {
	a, x := acquisition{b, agentID, ttl}, &acquireAttempt{key: k, topicID: b.ids.get(k.Topic)}
	if x.topicID == "" {
		if err := a.renewWithoutID(ctx, x); err != nil {
			return metastore.PartitionLease{}, err
		}
	}
	err := a.settle(ctx, []*acquireAttempt{x})
	return x.lease, cmp.Or(err, x.refusal)
}

func (b *backend) AcquirePartitionLeases(ctx context.Context, keys []metastore.LeaseKey, agentID string, ttl time.Duration) ([]metastore.PartitionLease, error) {
	a := acquisition{b, agentID, ttl}
	return batch.InKeyOrder(keys, func(keys []metastore.LeaseKey, got []metastore.PartitionLease) error {
		var skewed error // stops grants, but not the renewals further on
		for len(keys) > 0 {
			attempts := a.nextAttempts(keys)
			err := a.settle(ctx, attempts)
			for i, x := range attempts {
				if got[i] = x.lease; errors.Is(x.refusal, metastore.ErrUnavailable) {
					skewed = x.refusal
				}
			}
			if err != nil {
				return err
			}
			keys, got = keys[len(attempts):], got[len(attempts):]
		}
		return skewed
	})
}

// nextAttempts takes as many sorted keys as fit in a transaction with their headers and a registration.
func (a acquisition) nextAttempts(keys []metastore.LeaseKey) []*acquireAttempt {
	var attempts []*acquireAttempt
	room := maxTransaction - 1
	for i, k := range keys {
		if room--; i == 0 || k.Topic != keys[i-1].Topic {
			room--
		}
		if room < 0 {
			break
		}
		attempts = append(attempts, &acquireAttempt{key: k, topicID: a.ids.get(k.Topic)})
	}
	return attempts
}

// renewWithoutID keeps a renewal to one read on a handle that does not know the topic's ID, and so
// cannot read the lease item along with the header. It leaves any other case to settle.
func (a acquisition) renewWithoutID(ctx context.Context, x *acquireAttempt) error {
	now := a.now()
	found, err := a.getAll(ctx, headerKey(x.key.Topic), registrationKey(a.agentID))
	if err != nil {
		return err
	}
	h, caller := a.noteHeader(x.key.Topic, found[headerKey(x.key.Topic)]), incarnationOf(found[registrationKey(a.agentID)])
	switch {
	case !h.has(x.key.Partition):
		return driver.ErrNoPartition
	case caller == 0:
		return driver.NoAgent(a.agentID)
	}
	x.topicID = h.id
	// Sent once: with no epoch in its condition, a stray copy could extend a later term.
	leaseItem, err := a.update(ctx, once, change{
		key: leaseItemKey(h.id, x.key), update: "SET #expires = :expires",
		condition: "#incarnation = :caller AND #expires > :now AND #expires <= :expires",
		values:    item{"caller": number(caller), "now": instant(now), "expires": instant(now.Add(a.ttl))},
	})
	if err == nil {
		x.lease = termOf(x.key, h.id, leaseItem).PartitionLease
	} else if !isConditionFailure(err) {
		return err
	}
	return nil
}

func (a acquisition) settle(ctx context.Context, attempts []*acquireAttempt) error {
	open := slices.DeleteFunc(slices.Clone(attempts), (*acquireAttempt).settled)
	return driver.Retry(ctx, func() error {
		// A second round is usual, and no sign of contention.
		for i := 0; i < 2 && len(open) > 0; i++ {
			err := a.round(ctx, open)
			// Even a round whose grants lost has made its renewals, which must not be made again.
			if open = slices.DeleteFunc(open, (*acquireAttempt).settled); err != nil {
				return err
			}
		}
		if len(open) > 0 {
			return errLeaseMoved
		}
		return nil
	})
}

func (a acquisition) round(ctx context.Context, attempts []*acquireAttempt) error {
	keys := []key{registrationKey(a.agentID)}
	for _, x := range attempts {
		if keys = append(keys, headerKey(x.key.Topic)); x.topicID != "" {
			keys = append(keys, leaseItemKey(x.topicID, x.key))
		}
		if holder := x.seen.term.LeaderAgentID; holder != "" {
			keys = append(keys, registrationKey(holder))
		}
	}
	now := a.now()
	found, err := a.getAll(ctx, keys...)
	if err != nil {
		return err
	}
	caller := incarnationOf(found[registrationKey(a.agentID)])
	if caller == 0 {
		return driver.NoAgent(a.agentID)
	}
	var renewals, grants []write
	for _, x := range attempts {
		switch w, decided := a.decide(x, found, caller, now); {
		case !decided:
		case w.next.Epoch != w.last.Epoch:
			if x.refusal = a.skew.Check(); x.refusal == nil {
				grants = append(grants, w)
			}
		case w.next.ExpiresAt.After(w.last.ExpiresAt):
			renewals = append(renewals, w)
		default:
			x.lease = w.last.PartitionLease
		}
	}
	if err := parallel(len(renewals), func(i int) error { return a.renew(ctx, renewals[i]) }); err != nil {
		return err
	}
	return a.grant(ctx, grants, caller)
}

// decide returns the term that a attempt is due. Otherwise it refuses the attempt, or notes what the next
// round must read.
func (a acquisition) decide(x *acquireAttempt, found map[key]item, caller driver.Incarnation, now time.Time) (w write, decided bool) {
	h := a.noteHeader(x.key.Topic, found[headerKey(x.key.Topic)])
	if !h.has(x.key.Partition) {
		x.refusal = driver.ErrNoPartition
		return w, false
	}
	if h.id != x.topicID {
		x.topicID = h.id
		return w, false
	}
	last, holder := termOf(x.key, h.id, found[leaseItemKey(h.id, x.key)]), caller
	if last.LeaderAgentID != a.agentID && last.Running(now) {
		// One read is no snapshot, but what two in a row agree on was all true between them.
		if current := (observedTerm{last, caller}); x.seen != current {
			x.seen = current
			return w, false
		}
		holder = incarnationOf(found[registrationKey(last.LeaderAgentID)])
	}
	claim := driver.Claim{Key: x.key, TopicID: h.id, BaseEpoch: h.baseEpoch, AgentID: a.agentID, Incarnation: caller, TTL: a.ttl}
	w = write{attempt: x, header: h, last: last}
	w.next, x.refusal = driver.Acquire(claim, last, holder, now)
	return w, x.refusal == nil
}

func (a acquisition) renew(ctx context.Context, w write) error {
	_, err := a.update(ctx, repeatable, change{
		key: leaseItemKey(w.header.id, w.attempt.key), update: "SET #expires = :expires",
		condition: "#epoch = :epoch AND attribute_exists(#incarnation) AND #expires <= :expires",
		values:    item{"epoch": number(w.last.Epoch), "expires": instant(w.next.ExpiresAt)},
	})
	if err == nil {
		w.attempt.lease = w.next.PartitionLease
	} else if !isConditionFailure(err) {
		return err
	}
	return nil
}

// grant stores new terms, whose keys are in order. They share a transaction, as separate ones
// would collide on the registration, and each pay for checking it.
func (a acquisition) grant(ctx context.Context, grants []write, caller driver.Incarnation) error {
	if len(grants) == 0 {
		return nil
	}
	changes := []change{{key: registrationKey(a.agentID), condition: "#incarnation = :caller", values: item{"caller": number(caller)}}}
	for i, w := range grants {
		if i == 0 || w.header.name != grants[i-1].header.name {
			changes = append(changes, w.header.existsCheck())
		}
		condition := unchanged("epoch", w.last.Epoch)
		if w.last.Epoch != 0 {
			condition += " AND #expires = :expiresWas" // or a renewal got in first
		}
		changes = append(changes, change{
			key: leaseItemKey(w.header.id, w.attempt.key), condition: condition,
			update: "SET #epoch = :epoch, #holder = :holder, #incarnation = :caller, #acquired = :acquired, #expires = :expires",
			values: item{
				"epochWas": number(w.last.Epoch), "expiresWas": instant(w.last.ExpiresAt), "epoch": number(w.next.Epoch), "holder": text(a.agentID),
				"caller": number(caller), "acquired": instant(w.next.AcquiredAt), "expires": instant(w.next.ExpiresAt),
			},
		})
	}
	if err := a.transact(ctx, repeatable, changes...); err != nil {
		return err
	}
	for _, w := range grants {
		w.attempt.lease = w.next.PartitionLease
	}
	return nil
}
