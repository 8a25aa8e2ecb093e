package consul

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/batch"
	"github.com/metastore/metastore/driver"
)

const (
	// parallelChunks lets the leader put several of a batch's transactions in one disk write.
	parallelChunks = 8
	// skewShelfLife is how long a reply's Date vouches for the clock in a grant made without a read.
	skewShelfLife = time.Second
)

// claimant is an agent asking for leases.
type claimant struct {
	*backend
	agentID      string
	registration string
	ttl          time.Duration
}

// slot is a lease key on its way through an acquire.
type slot struct {
	key   metastore.LeaseKey
	path  string
	shape shape
	last  driver.Term
	// lease and refusal are the verdict. A lease stands once the operations are committed.
	lease   metastore.PartitionLease
	refusal error
}

func (b *backend) claimant(agentID string, ttl time.Duration) claimant {
	return claimant{b, agentID, b.key(registrations, agentID), ttl}
}

func (b *backend) slot(key metastore.LeaseKey) slot {
	return slot{key: key, path: b.scopedKey(leases, key)}
}

func (b *backend) AcquirePartitionLease(ctx context.Context, key metastore.LeaseKey, agentID string, ttl time.Duration) (metastore.PartitionLease, error) {
	c, slots := b.claimant(agentID, ttl), []slot{b.slot(key)}
	decide := func(v view, now time.Time) ([]*api.KVTxnOp, error) {
		ops, _, err := c.decide(ctx, v, slots, now)
		return ops, cmp.Or(err, slots[0].refusal)
	}
	guess := func(v view, now time.Time) ([]*api.KVTxnOp, error) {
		if !c.predictable(v, slots[0], now) {
			return nil, nil
		}
		return decide(v, now)
	}
	err := b.updateHinted(ctx, []string{b.key(shapes, key.Topic), slots[0].path, c.registration}, guess, decide)
	return slots[0].lease, err
}

// predictable reports whether hints show a renewal, or the grant of a released key while the last
// check of the clock is fresh. Anything else is worth a read.
func (c claimant) predictable(v view, s slot, now time.Time) bool {
	last, err := v.term(s.path, s.key, "")
	if err != nil || v.session(c.registration) == "" {
		return false
	}
	if last.Incarnation == 0 {
		return time.Since(time.Unix(0, c.heard.Load())).Abs() < skewShelfLife
	}
	return last.LeaderAgentID == c.agentID && last.Live(c.incarnation(v, c.agentID), now)
}

// decide gives verdicts to as many slots as one transaction can serve, and returns its operations
// and their number.
func (c claimant) decide(ctx context.Context, v view, slots []slot, now time.Time) (ops []*api.KVTxnOp, served int, err error) {
	incarnation, session := c.incarnation(v, c.agentID), v.session(c.registration)
	if incarnation == 0 {
		return nil, 0, driver.NoAgent(c.agentID)
	}
	holders, err := c.load(ctx, v, slots, now)
	if err != nil {
		return nil, 0, err
	}
	checkedTopic := ""
	for i := range slots {
		s := &slots[i]
		if s.refusal != nil {
			continue
		}
		claim := driver.Claim{Key: s.key, TopicID: s.shape.ID, BaseEpoch: s.shape.BaseEpoch, AgentID: c.agentID, Incarnation: incarnation, TTL: c.ttl}
		next, refusal := driver.Acquire(claim, s.last, c.incarnation(holders, s.last.LeaderAgentID), now)
		renewal := next.Epoch == s.last.Epoch
		if refusal == nil && !renewal {
			refusal = c.skew.Check()
		}
		if s.refusal = refusal; refusal != nil {
			continue
		}
		if session == "" {
			return nil, 0, cmp.Or(c.commitWithSession(ctx, v, c.agentID), driver.ErrAgain)
		}
		s.lease = next.PartitionLease
		if renewal && next.ExpiresAt.Equal(s.last.ExpiresAt) && v.session(s.path) == session {
			continue
		}
		writes := v.swapLocked(s.path, encodeTerm(next), session)
		if len(ops) == 0 {
			writes = append(writes, v.check(c.registration))
		}
		if checkedTopic != s.key.Topic {
			checkedTopic, writes = s.key.Topic, append(writes, v.check(c.key(shapes, s.key.Topic)))
		}
		if len(ops)+len(writes) > maxOps {
			return ops, i, nil
		}
		ops = append(ops, writes...)
	}
	return ops, len(slots), nil
}

// load fills slots from a view, and returns the registrations of those who may still hold them.
func (c claimant) load(ctx context.Context, v view, slots []slot, now time.Time) (view, error) {
	var (
		rivals = map[string]bool{}
		topic  shape
		err    error
	)
	for i := range slots {
		s := &slots[i]
		if topic.Name != s.key.Topic {
			if topic, err = decode[shape](v, c.key(shapes, s.key.Topic)); err != nil {
				return nil, err
			}
		}
		if *s = (slot{key: s.key, path: s.path, shape: topic}); s.key.Partition >= topic.PartitionCount {
			s.refusal = driver.ErrNoPartition
			continue
		}
		if s.last, err = v.term(s.path, s.key, topic.ID); err != nil {
			return nil, err
		}
		if s.last.Running(now) && s.last.LeaderAgentID != c.agentID {
			rivals[s.last.LeaderAgentID] = true
		}
	}
	holders, err := c.holders(ctx, rivals)
	if err == nil {
		holders[c.registration] = v[c.registration]
	}
	return holders, err
}

func (b *backend) AcquirePartitionLeases(ctx context.Context, keys []metastore.LeaseKey, agentID string, ttl time.Duration) ([]metastore.PartitionLease, error) {
	c := b.claimant(agentID, ttl)
	return batch.InKeyOrder(keys, func(sorted []metastore.LeaseKey, got []metastore.PartitionLease) error {
		var (
			mu              sync.Mutex
			next            int
			failure, skewed error
			workers         sync.WaitGroup
		)
		// A failure stops new chunks but lets those under way finish, so that their grants are known.
		take := func(lastSkew, lastFailure error) (from, to int) {
			mu.Lock()
			defer mu.Unlock()
			skewed, failure, from = cmp.Or(skewed, lastSkew), cmp.Or(failure, lastFailure), next
			if failure == nil {
				next += chunkSize(sorted[next:])
			}
			return from, next
		}
		for range min(parallelChunks, len(sorted)) {
			workers.Go(func() {
				for from, to := take(nil, nil); from < to; {
					from, to = take(c.acquireChunk(ctx, sorted[from:to], got[from:to]))
				}
			})
		}
		workers.Wait()
		return cmp.Or(failure, skewed)
	})
}

// chunkSize returns how many sorted keys fit in one read, with their topics and the registration.
func chunkSize(keys []metastore.LeaseKey) int {
	reads := 1
	for i, key := range keys {
		if reads++; i == 0 || key.Topic != keys[i-1].Topic {
			reads++
		}
		if reads > maxReads {
			return i
		}
	}
	return len(keys)
}

// acquireChunk fills got. A skewed clock refuses grants only, so it is reported apart from a failure.
func (c claimant) acquireChunk(ctx context.Context, keys []metastore.LeaseKey, got []metastore.PartitionLease) (skewed, err error) {
	slots := make([]slot, len(keys))
	for i, key := range keys {
		slots[i] = c.slot(key)
	}
	for width := len(slots); len(slots) > 0 && err == nil; {
		err = driver.Retry(ctx, func() error {
			served, err := c.serve(ctx, slots[:min(width, len(slots))])
			if err != nil {
				// One busy key fails a whole transaction, so narrow it until the others get through.
				width = max(1, width/2)
				return err
			}
			for i, s := range slots[:served] {
				if got[i] = s.lease; errors.Is(s.refusal, metastore.ErrUnavailable) {
					skewed = s.refusal
				}
			}
			slots, got, width = slots[served:], got[served:], min(2*width, len(keys))
			return nil
		})
	}
	return skewed, err
}

// serve settles the first slots with one read and at most one write, and returns their number.
func (c claimant) serve(ctx context.Context, slots []slot) (int, error) {
	paths := []string{c.registration}
	tens := func(i int) string { return slots[i].path[:len(slots[i].path)-len("0"+suffix)] }
	for i, s := range slots {
		if i == 0 || s.key.Topic != slots[i-1].key.Topic {
			paths = append(paths, c.key(shapes, s.key.Topic))
		}
		// Neighbours are cheaper to read by the ten.
		if i > 0 && tens(i-1) == tens(i) {
			paths[len(paths)-1] = tens(i)
		} else {
			paths = append(paths, s.path)
		}
	}
	now := c.now()
	v, err := c.read(ctx, paths...)
	if err != nil {
		return 0, err
	}
	ops, served, err := c.decide(ctx, v, slots, now)
	if err == nil && len(ops) > 0 {
		_, err = c.commit(ctx, ops...)
		// Hints of these keys would now cost a failed write each.
		c.hints.keep(keysOf(slots[:served]), nil)
	}
	return served, err
}

func keysOf(slots []slot) []string {
	keys := make([]string, len(slots))
	for i, s := range slots {
		keys[i] = s.path
	}
	return keys
}
