package pgstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/batch"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
	"github.com/metastore/metastore/driver/sqlkit"
)

// LeaseStatements work on many keys at once, given in key order as the arrays @topics, @groups and
// @partitions. Those that acquire do so for the agent @agent, with a TTL of @ttl milliseconds.
type LeaseStatements struct {
	// Renew extends the keys that are live and the agent's. It returns for each its topic, group,
	// partition, epoch, acquired_at, lease_expires_at and topic_id.
	Renew Locking
	// RenewOne is Renew for the single key @topic, @group and @partition, which it does not return.
	RenewOne Statement
	// Unblock is set if a caller's transaction locks out a renewal. It changes nothing, and goes before each
	// statement of HighWritePriority, which could otherwise queue for a row. It has no placeholders.
	Unblock string
	// Read selects each key that has a partition, with sqlstore.LeaseColumns and the incarnation of @agent, or 0.
	Read Statement
	// InsertMissing gives each key that has a partition a row with epoch 0, unless it has a row. It
	// is empty where Grant needs no row.
	InsertMissing Locking
	// Grant starts a term with the epoch in @next_epochs on each key whose topic_id and epoch are still those in
	// @topic_ids and @epochs, and whose lease_expires_at is no later than that in @expiries. The agent's incarnation
	// must still be @incarnation, and the epoch above the topic's base_epoch. It returns what Renew does.
	Grant Locking
	// Release ends the term of each key whose fence is good. It has the arguments of groupArguments.
	Release Statement
}

// slowAcquire is the least delay after which a lease is checked again. Below it, only a TTL that is
// too short to act on can have run out, and the contract allows those.
const slowAcquire = 500 * time.Millisecond

// acquireAttempt is an agent's request for some keys, and what has come of it.
type acquireAttempt struct {
	agentID string
	ttl     time.Duration
	keys    []metastore.LeaseKey // sorted
	results []acquireResult      // in the order of keys
	held    error                // the last refusal by a holder
	// batch says that the attempt leaves out the keys that stay locked, so as not to keep the others
	// from its caller.
	batch bool
	// metLock says that a statement of the present round has given up on a locked row.
	metLock bool
	// unrenewed are the keys that were left out though they are live and the agent's.
	unrenewed []metastore.LeaseKey
}

// acquireResult is what an attempt has got for one key.
type acquireResult struct {
	lease metastore.PartitionLease
	// sent is when the statement that wrote the lease was sent, or zero while the key is still to
	// be acquired. The database read its clock later, so the lease lasts a TTL from then at least.
	sent time.Time
	// own says that the key was live and the agent's when it was last read.
	own bool
}

// grant is a term to start, provided that the key is still as it was read.
type grant struct {
	last  sqlstore.Lease
	epoch int64
}

// AcquirePartitionLease implements metastore.MetadataStore.
func (b *Backend) AcquirePartitionLease(ctx context.Context, key metastore.LeaseKey, agentID string, ttl time.Duration) (metastore.PartitionLease, error) {
	a := acquireAttempt{agentID: agentID, ttl: ttl, keys: []metastore.LeaseKey{key}, results: make([]acquireResult, 1)}
	if err := b.acquireLive(ctx, &a); err != nil {
		return metastore.PartitionLease{}, err
	}
	if a.results[0].sent.IsZero() {
		return metastore.PartitionLease{}, cmp.Or(a.held, driver.ErrNoPartition)
	}
	b.locks.held.add(holding{key, agentID})
	return a.results[0].lease, nil
}

// AcquirePartitionLeases implements metastore.LeaseBatcher. It passes over the keys whose rows stay locked. If the
// agent holds one of those, the other leases come with an error, since a key that is merely left out counts as lost.
func (b *Backend) AcquirePartitionLeases(ctx context.Context, keys []metastore.LeaseKey, agentID string, ttl time.Duration) ([]metastore.PartitionLease, error) {
	if b.dialect.AcquiresTakeTurns && len(keys) >= queuedAcquire {
		leave := b.locks.acquires.enter(ctx, ttl/4, min(ttl/8, maxQueueDelay))
		defer leave()
	}
	return batch.InKeyOrder(keys, func(sorted []metastore.LeaseKey, got []metastore.PartitionLease) error {
		a := acquireAttempt{agentID: agentID, ttl: ttl, keys: sorted, results: make([]acquireResult, len(sorted)), batch: true}
		err := b.acquireLive(ctx, &a)
		for i, result := range a.results {
			if !result.sent.IsZero() {
				got[i] = result.lease
			}
		}
		if err == nil && len(a.unrenewed) > 0 {
			return stayedLocked(a.unrenewed, "renewed")
		}
		return err
	})
}

// acquireLive acquires the keys, and fails for those whose leases may have run out in the meantime.
// That can follow any wait after the database has read its clock: for a locked row, for the commit,
// for the reply, or for the keys of a later statement. It does not acquire them again, because others
// may have seen the first term, and one call must not begin two.
func (b *Backend) acquireLive(ctx context.Context, a *acquireAttempt) (err error) {
	for part := range slices.Chunk(a.keys, b.dialect.KeysPerAcquire) {
		if err = b.acquire(ctx, a, part); err != nil {
			break
		}
	}
	now := time.Now()
	for i := range a.results {
		r := &a.results[i]
		if !b.mayHaveExpired(*r, a.ttl, now) {
			continue
		}
		r.sent = time.Time{}
		if err == nil {
			err = fmt.Errorf("%w: the database is too slow for a TTL of %v: leases ran out before it had answered",
				metastore.ErrUnavailable, a.ttl)
		}
	}
	return err
}

// mayHaveExpired reports whether a lease was written, and so long ago that its TTL may have passed.
func (b *Backend) mayHaveExpired(r acquireResult, ttl time.Duration, now time.Time) bool {
	if r.sent.IsZero() || now.Sub(r.sent) < max(ttl, slowAcquire) {
		return false
	}
	return b.Now == nil || !b.Now().Before(r.lease.ExpiresAt)
}

// acquire makes rounds until each key is acquired or refused, or a batch has run out of patience with locked rows.
func (b *Backend) acquire(ctx context.Context, a *acquireAttempt, pending []metastore.LeaseKey) error {
	var giveUpAt time.Time
	return driver.Retry(ctx, func() (err error) {
		pending, err = b.acquireRound(ctx, a, pending)
		switch {
		case err != nil || len(pending) == 0:
			return err
		case !a.metLock:
			return driver.ErrAgain
		case !a.batch:
			return driver.Again(errLocked)
		case giveUpAt.IsZero():
			giveUpAt = time.Now().Add(min(batchPatience(ctx), a.ttl/8))
		case time.Now().After(giveUpAt):
			a.leaveOut(pending)
			return nil
		}
		// Beside a row that stays locked, one that an owner's transactions lock back to back would never be waited for.
		if len(pending) > 1 {
			alone := pending[rand.N(len(pending))]
			_, err = b.acquireRound(ctx, a, []metastore.LeaseKey{alone})
			pending = a.unacquired(pending)
		}
		return cmp.Or(err, driver.ErrAgain)
	})
}

// acquireRound renews first, which is the common case and one round trip. The other keys are read and
// judged here, so that a refusal takes no lock, and then granted on condition that they have not
// changed. It returns the keys that the agent can have and has not got.
func (b *Backend) acquireRound(ctx context.Context, a *acquireAttempt, keys []metastore.LeaseKey) ([]metastore.LeaseKey, error) {
	a.metLock = false
	for _, part := range b.locks.statements(keys) {
		if err := b.renew(ctx, a, part); err != nil {
			return nil, err
		}
	}
	keys = a.unacquired(keys)
	if len(keys) == 0 {
		return nil, nil
	}
	leases, caller, err := b.readLeases(ctx, keys, a.agentID)
	if err == nil && caller == 0 { // The agent is missing, or all the partitions are.
		caller, err = b.pastLocks().Incarnation(ctx, a.agentID)
	}
	if err != nil {
		return nil, err
	}
	available, grants := a.judge(leases, caller)
	err = b.grant(ctx, a, caller, grants)
	return a.unacquired(available), err
}

// readLeases returns the state of the keys that have a partition. If any has, it also returns an agent's
// incarnation, or 0.
func (b *Backend) readLeases(ctx context.Context, keys []metastore.LeaseKey, agentID string) ([]sqlstore.Lease, driver.Incarnation, error) {
	var incarnation int64
	args := withKeys(keys, named{"agent": agentID})
	leases, err := collect(ctx, b.Query, b.LeaseScanner(&incarnation), b.dialect.Leases.Read, args)
	return leases, driver.Incarnation(incarnation), err
}

// leaveOut gives up on keys whose rows are locked.
func (a *acquireAttempt) leaveOut(keys []metastore.LeaseKey) {
	for _, key := range keys {
		if a.result(key).own {
			a.unrenewed = append(a.unrenewed, key)
		}
	}
}

// judge returns, in key order, the keys that the agent can have and the grants that they need.
func (a *acquireAttempt) judge(leases []sqlstore.Lease, caller driver.Incarnation) (available []metastore.LeaseKey, grants []grant) {
	slices.SortFunc(leases, func(a, b sqlstore.Lease) int { return driver.CompareKeys(a.LeaseKey, b.LeaseKey) })
	for _, last := range leases {
		next, err := driver.Acquire(last.Claim(a.agentID, caller, a.ttl), last.Term, last.Holder, last.Now)
		if err != nil {
			a.held = err
			continue
		}
		own := next.Epoch == last.Epoch
		a.result(last.LeaseKey).own = own
		if !own {
			grants = append(grants, grant{last, next.Epoch})
		}
		available = append(available, last.LeaseKey)
	}
	return available, grants
}

func (b *Backend) renew(ctx context.Context, a *acquireAttempt, keys []metastore.LeaseKey) error {
	if len(keys) == 0 {
		return nil
	}
	if len(keys) > 1 {
		return b.writePastLocks(ctx, a, b.dialect.Leases.Renew, withKeys(keys, named{}))
	}
	one := b.dialect.Leases.RenewOne
	if !a.batch && b.locks.unopposed(holding{keys[0], a.agentID}) {
		one.Priority = NormalPriority
	}
	return b.writePastLocks(ctx, a, Locking{Statement: one}, withKey(keys[0], named{}))
}

func (b *Backend) grant(ctx context.Context, a *acquireAttempt, caller driver.Incarnation, grants []grant) error {
	if len(grants) == 0 {
		return nil
	}
	var neverGranted []metastore.LeaseKey
	for _, g := range grants {
		if g.last.Epoch == 0 {
			neverGranted = append(neverGranted, g.last.LeaseKey)
		}
	}
	// A first grant, too, needs a row to lock before it reads the clock.
	insert := b.dialect.Leases.InsertMissing
	if insert.SQL != "" && len(neverGranted) > 0 {
		if err := b.writePastLocks(ctx, a, insert, withKeys(neverGranted, named{})); err != nil {
			return err
		}
	}
	return b.writePastLocks(ctx, a, b.dialect.Leases.Grant, grantArguments(caller, grants))
}

func grantArguments(caller driver.Incarnation, grants []grant) named {
	var (
		keys                         []metastore.LeaseKey
		topicIDs                     []string
		epochs, expiries, nextEpochs []int64
	)
	for _, g := range grants {
		keys, topicIDs = append(keys, g.last.LeaseKey), append(topicIDs, g.last.TopicID)
		epochs, nextEpochs = append(epochs, g.last.Epoch), append(nextEpochs, g.epoch)
		// A renewal that leaves the lease expired, as one on a slower clock may, does not stop the grant.
		expiries = append(expiries, max(g.last.ExpiresAt.UnixMilli(), g.last.Now.UnixMilli()))
	}
	return withKeys(keys, named{
		"topic_ids": topicIDs, "epochs": epochs, "expiries": expiries, "next_epochs": nextEpochs, "incarnation": int64(caller),
	})
}

// writePastLocks runs a statement. If that meets a locked row, a batch goes on with the form that skips those.
func (b *Backend) writePastLocks(ctx context.Context, a *acquireAttempt, statement Locking, args named) error {
	err := b.writeLeases(ctx, a, statement.Statement, args)
	if !errors.Is(err, errLocked) {
		return err
	}
	a.metLock = true
	if a.batch && statement.Skipping.SQL != "" {
		err = b.writeLeases(ctx, a, statement.Skipping, args)
	}
	if errors.Is(err, errLocked) {
		return nil
	}
	return err
}

// writeLeases runs a statement, and notes the leases that it returns.
func (b *Backend) writeLeases(ctx context.Context, a *acquireAttempt, statement Statement, args named) error {
	var lease metastore.PartitionLease
	var acquired, expires int64
	columns := []any{&lease.Topic, &lease.ConsumerGroup, &lease.Partition, &lease.Epoch, &acquired, &expires, &lease.TopicID}
	if key, ok := keyIn(args); ok {
		lease.LeaseKey, columns = key, columns[3:]
	}
	scan := func(rows sqlkit.Rows) (metastore.PartitionLease, error) {
		err := rows.Scan(columns...)
		lease.LeaderAgentID, lease.AcquiredAt, lease.ExpiresAt = a.agentID, sqlkit.Time(acquired), sqlkit.Time(expires)
		return lease, err
	}
	sent := time.Now()
	args["agent"], args["ttl"], args["clock"] = a.agentID, a.ttl.Milliseconds(), b.clock()
	leases, err := collect(ctx, b.runUnlessLocked, scan, statement, args)
	for _, lease := range leases {
		*a.result(lease.LeaseKey) = acquireResult{lease: lease, sent: sent}
	}
	return err
}

func (a *acquireAttempt) result(key metastore.LeaseKey) *acquireResult {
	i, _ := slices.BinarySearchFunc(a.keys, key, driver.CompareKeys)
	return &a.results[i]
}

// unacquired returns those of the keys that the attempt has not got.
func (a *acquireAttempt) unacquired(keys []metastore.LeaseKey) []metastore.LeaseKey {
	return slices.DeleteFunc(slices.Clone(keys), func(key metastore.LeaseKey) bool {
		return !a.result(key).sent.IsZero()
	})
}

// withKey adds @topic, @group and @partition to a statement's arguments.
func withKey(key metastore.LeaseKey, args named) named {
	args["topic"], args["group"], args["partition"] = key.Topic, key.ConsumerGroup, key.Partition
	return args
}

// keyIn returns the key that withKey has added to a statement's arguments, if it has.
func keyIn(args named) (key metastore.LeaseKey, ok bool) {
	key.Topic, _ = args["topic"].(string)
	key.ConsumerGroup, _ = args["group"].(string)
	key.Partition, ok = args["partition"].(int32)
	return key, ok
}

// withKeys adds the arrays @topics, @groups and @partitions to a statement's arguments.
func withKeys(keys []metastore.LeaseKey, args named) named {
	topics, groups, partitions := make([]string, len(keys)), make([]string, len(keys)), make([]int32, len(keys))
	for i, key := range keys {
		topics[i], groups[i], partitions[i] = key.Topic, key.ConsumerGroup, key.Partition
	}
	args["topics"], args["groups"], args["partitions"] = topics, groups, partitions
	return args
}
