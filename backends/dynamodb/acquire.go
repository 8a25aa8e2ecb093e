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
// open bids depend on, then an update for each renewal and one transaction for all the grants.
type acquisition struct {
	*backend
	agentID string
	ttl     time.Duration
}

// bid is the progress on one key.
type bid struct {
	key     metastore.LeaseKey
	topicID string // the ID to look under; "" while none is known
	// seen is the last round's view of another agent's term.
	seen sighting
	// One of these settles the bid.
	lease   metastore.PartitionLease
	refusal error
}

type sighting struct {
	term   driver.Term
	caller driver.Incarnation
}

func (x *bid) settled() bool { return x.lease.Epoch != 0 || x.refusal != nil }

// write is a decided change of a bid's slot.
type write struct {
	bid        *bid
	head       head
	last, next driver.Term
}

func (b *backend) AcquirePartitionLease(ctx context.Context, k metastore.LeaseKey, agentID string, ttl time.Duration) (metastore.PartitionLease, error) {
	a, x := acquisition{b, agentID, ttl}, &bid{key: k, topicID: b.ids.get(k.Topic)}
	if x.topicID == "" {
		if err := a.renewUnseen(ctx, x); err != nil {
			return metastore.PartitionLease{}, err
		}
	}
	err := a.settle(ctx, []*bid{x})
	return x.lease, cmp.Or(err, x.refusal)
}

func (b *backend) AcquirePartitionLeases(ctx context.Context, keys []metastore.LeaseKey, agentID string, ttl time.Duration) ([]metastore.PartitionLease, error) {
	a := acquisition{b, agentID, ttl}
	return batch.InKeyOrder(keys, func(keys []metastore.LeaseKey, got []metastore.PartitionLease) error {
		var skewed error // stops grants, but not the renewals further on
		for len(keys) > 0 {
			bids := a.nextBids(keys)
			err := a.settle(ctx, bids)
			for i, x := range bids {
				if got[i] = x.lease; errors.Is(x.refusal, metastore.ErrUnavailable) {
					skewed = x.refusal
				}
			}
			if err != nil {
				return err
			}
			keys, got = keys[len(bids):], got[len(bids):]
		}
		return skewed
	})
}

// nextBids takes as many sorted keys as fit in a transaction with their heads and a registration.
func (a acquisition) nextBids(keys []metastore.LeaseKey) []*bid {
	var bids []*bid
	room := maxTransaction - 1
	for i, k := range keys {
		if room--; i == 0 || k.Topic != keys[i-1].Topic {
			room--
		}
		if room < 0 {
			break
		}
		bids = append(bids, &bid{key: k, topicID: a.ids.get(k.Topic)})
	}
	return bids
}

// renewUnseen keeps a renewal to one read on a handle that does not know the topic's ID, and so
// cannot read the slot along with the head. It leaves any other case to settle.
func (a acquisition) renewUnseen(ctx context.Context, x *bid) error {
	now := a.now()
	found, err := a.getAll(ctx, headKey(x.key.Topic), registrationKey(a.agentID))
	if err != nil {
		return err
	}
	h, caller := a.noteHead(x.key.Topic, found[headKey(x.key.Topic)]), incarnationOf(found[registrationKey(a.agentID)])
	switch {
	case !h.has(x.key.Partition):
		return driver.ErrNoPartition
	case caller == 0:
		return driver.NoAgent(a.agentID)
	}
	x.topicID = h.id
	// Sent once: with no epoch in its condition, a stray copy could extend a later term.
	slot, err := a.update(ctx, once, change{
		key: slotKey(h.id, x.key), update: "SET #expires = :expires",
		condition: "#incarnation = :caller AND #expires > :now AND #expires <= :expires",
		values:    item{"caller": number(caller), "now": instant(now), "expires": instant(now.Add(a.ttl))},
	})
	if err == nil {
		x.lease = termOf(x.key, h.id, slot).PartitionLease
	} else if !isUnmet(err) {
		return err
	}
	return nil
}

func (a acquisition) settle(ctx context.Context, bids []*bid) error {
	open := slices.DeleteFunc(slices.Clone(bids), (*bid).settled)
	return driver.Retry(ctx, func() error {
		// A second round is usual, and no sign of contention.
		for i := 0; i < 2 && len(open) > 0; i++ {
			err := a.round(ctx, open)
			// Even a round whose grants lost has made its renewals, which must not be made again.
			if open = slices.DeleteFunc(open, (*bid).settled); err != nil {
				return err
			}
		}
		if len(open) > 0 {
			return errLeaseMoved
		}
		return nil
	})
}

func (a acquisition) round(ctx context.Context, bids []*bid) error {
	keys := []key{registrationKey(a.agentID)}
	for _, x := range bids {
		if keys = append(keys, headKey(x.key.Topic)); x.topicID != "" {
			keys = append(keys, slotKey(x.topicID, x.key))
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
	for _, x := range bids {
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

// decide returns the term that a bid is due. Otherwise it refuses the bid, or notes what the next
// round must read.
func (a acquisition) decide(x *bid, found map[key]item, caller driver.Incarnation, now time.Time) (w write, decided bool) {
	h := a.noteHead(x.key.Topic, found[headKey(x.key.Topic)])
	if !h.has(x.key.Partition) {
		x.refusal = driver.ErrNoPartition
		return w, false
	}
	if h.id != x.topicID {
		x.topicID = h.id
		return w, false
	}
	last, holder := termOf(x.key, h.id, found[slotKey(h.id, x.key)]), caller
	if last.LeaderAgentID != a.agentID && last.Running(now) {
		// One read is no snapshot, but what two in a row agree on was all true between them.
		if current := (sighting{last, caller}); x.seen != current {
			x.seen = current
			return w, false
		}
		holder = incarnationOf(found[registrationKey(last.LeaderAgentID)])
	}
	claim := driver.Claim{Key: x.key, TopicID: h.id, BaseEpoch: h.baseEpoch, AgentID: a.agentID, Incarnation: caller, TTL: a.ttl}
	w = write{bid: x, head: h, last: last}
	w.next, x.refusal = driver.Acquire(claim, last, holder, now)
	return w, x.refusal == nil
}

func (a acquisition) renew(ctx context.Context, w write) error {
	_, err := a.update(ctx, repeatable, change{
		key: slotKey(w.head.id, w.bid.key), update: "SET #expires = :expires",
		condition: "#epoch = :epoch AND attribute_exists(#incarnation) AND #expires <= :expires",
		values:    item{"epoch": number(w.last.Epoch), "expires": instant(w.next.ExpiresAt)},
	})
	if err == nil {
		w.bid.lease = w.next.PartitionLease
	} else if !isUnmet(err) {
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
		if i == 0 || w.head.name != grants[i-1].head.name {
			changes = append(changes, w.head.stands())
		}
		condition := unchanged("epoch", w.last.Epoch)
		if w.last.Epoch != 0 {
			condition += " AND #expires = :expiresWas" // or a renewal got in first
		}
		changes = append(changes, change{
			key: slotKey(w.head.id, w.bid.key), condition: condition,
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
		w.bid.lease = w.next.PartitionLease
	}
	return nil
}
