package conformance

import (
	"errors"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
)

var expiryCases = []testCase{
	{"LeaseIsLiveUntilExactlyExpiresAt", liveUntilExpiresAt},
	{"EveryTTLIsKeptToTheMillisecond", ttlIsExact},
	{"HeartbeatNeitherExtendsNorRevivesALease", heartbeatLeavesExpiry},
	{"EachHandleJudgesByItsOwnClock", clockIsPerHandle},
	{"EndedLeaseStaysEndedOnASlowClock", endedOnSlowClock},
	{"AbandonedLeaseIsFreedOnTheRealClock", abandonedOnRealClock},
	{"LiveLeaseIsKeptOnTheRealClock", keptOnRealClock},
}

func liveUntilExpiresAt(h *harness) {
	topic := h.setUp(1)
	lease := h.acquire(leader, alice)
	h.advance(ttl - tick)
	h.live(lease, "a lease is live 1 ms before ExpiresAt")
	equalList(h, list(lease), h.leases(metastore.LeaseFilter{}), "a lease is listed 1 ms before ExpiresAt")
	h.held(errOf(h.b.AcquirePartitionLease(h.ctx, leader, bob, ttl)), lease, "a lease is held 1 ms before ExpiresAt")
	h.advance(tick)
	h.notLive(leader, "a lease is not live at ExpiresAt")
	equalList(h, nil, h.leases(metastore.LeaseFilter{}), "a lease is not listed at ExpiresAt")
	equalList(h, list(ended(lease)), h.leases(everyLease), "a lease is listed as ended at ExpiresAt")
	equal(h, h.term(topic, leader, bob, 2), h.acquire(leader, bob), "a lease can be taken over at ExpiresAt")
}

func ttlIsExact(h *harness) {
	h.setUp(1)
	// A clock between milliseconds shows a backend that rounds up.
	h.advance(900 * time.Microsecond)
	for _, d := range list(tick, 1999*time.Microsecond, 999*tick, 2*time.Second, 24*time.Hour) {
		lease := h.acquireFor(leader, alice, d)
		equal(h, h.now().Truncate(tick), lease.AcquiredAt, "the clock is cut to the millisecond")
		d = d.Truncate(tick)
		equal(h, d, lease.ExpiresAt.Sub(lease.AcquiredAt), "a TTL is cut to the millisecond, with no other minimum or rounding")
		h.advance(d - tick)
		h.live(lease, "a lease lasts its whole TTL of "+d.String())
		h.advance(tick)
		h.notLive(leader, "a lease lasts no longer than its TTL of "+d.String())
	}
}

func heartbeatLeavesExpiry(h *harness) {
	h.setUp(1)
	lease := h.acquire(leader, alice)
	h.advance(ttl - tick)
	h.heartbeat(metastore.AgentInfo{ID: alice, Address: "moved:1", AgentGroup: "new", StartedAt: h.now()})
	h.live(lease, "a heartbeat, even one that changes every field, leaves the agent's leases as they are")
	h.ok(h.a.UpdateHighWatermark(h.ctx, orders, 0, 1, lease.Fence()), "the newest fence is accepted")
	h.advance(tick)
	h.register(alice)
	h.notLive(leader, "neither a heartbeat nor a fenced write extends a lease")
}

func clockIsPerHandle(h *harness) {
	h.setUp(1)
	lease := h.acquire(leader, alice)
	ahead := h.openSkewed(ttl)
	h.is(errOf(ahead.GetPartitionLease(h.ctx, leader)), metastore.ErrNotFound, "a handle judges expiry by the clock it was opened with")
	equalList(h, list(lease), h.leases(everyLease), "neither another handle's clock nor its reads end a lease")
}

func endedOnSlowClock(h *harness) {
	h.setUp(1)
	slow := h.openSkewed(-time.Second)
	for _, ending := range endings[1:] {
		lease := h.acquire(leader, alice)
		ending.end(h, lease)
		h.is(errOf(slow.GetPartitionLease(h.ctx, leader)), metastore.ErrNotFound, "a lease ended by "+ending.name+" is not live on any clock")
		next, err := slow.AcquirePartitionLease(h.ctx, leader, alice, tick)
		h.ok(err, "a lease ended by "+ending.name+" is free on any clock")
		equal(h, lease.Epoch+1, next.Epoch, "a lease ended by "+ending.name+" is not renewed on any clock")
	}
}

// acquireInTime makes an acquire with a short TTL on the store's own clock. One that is held up for
// longer than its TTL may rightly be ErrUnavailable, and is made again with twice the TTL. It returns
// the TTL that was granted, once no more than short is left of it.
func (h *harness) acquireInTime(short time.Duration, acquire func(ttl time.Duration) error) (time.Duration, error) {
	for d := short; ; d *= 2 {
		began := time.Now()
		if err := acquire(d); !errors.Is(err, metastore.ErrUnavailable) || time.Since(began) < d-tick {
			h.sleep(d - short)
			return d, err
		}
		h.sleep(d) // so that the next try is no renewal
	}
}

func abandonedOnRealClock(h *harness) {
	const short = 200 * time.Millisecond
	h.connect()
	h.setUp(1)
	var first metastore.PartitionLease
	granted, err := h.acquireInTime(short, func(d time.Duration) (err error) {
		first, err = h.a.AcquirePartitionLease(h.ctx, leader, alice, d)
		return err
	})
	h.ok(err, "a registered agent gets a lease that is not live")
	if granted == short { // a try that was too slow may have used an epoch
		equal(h, 1, first.Epoch, "the first grant has the epoch 1")
	}
	equal(h, granted, first.ExpiresAt.Sub(first.AcquiredAt), "a grant reads the store's clock once")
	next, err := h.b.AcquirePartitionLease(h.ctx, leader, bob, time.Hour)
	if err != nil { // a slow store may already have let it expire
		h.held(err, first, "another's live lease is refused")
		// The store's clock may show another time than ours, but it runs at about the same rate.
		time.Sleep(2 * short)
		next, err = h.b.AcquirePartitionLease(h.ctx, leader, bob, time.Hour)
	}
	h.ok(err, "an abandoned lease is free once its TTL has passed")
	equal(h, first.Epoch+1, next.Epoch, "a failover gives the next epoch")
	require.False(h, next.AcquiredAt.Before(first.ExpiresAt), "terms do not overlap: %+v, then %+v", first, next)
}

func keptOnRealClock(h *harness) {
	h.connect()
	topic := h.setUp(1)
	lease := h.acquireFor(leader, alice, time.Hour)
	h.live(lease, "a lease reads back as granted")
	h.held(errOf(h.b.AcquirePartitionLease(h.ctx, leader, bob, ttl)), lease, "another's live lease is refused")
	renewed := h.acquireFor(leader, alice, 2*time.Hour)
	require.True(h, renewed.ExpiresAt.After(lease.ExpiresAt), "a renewal with a longer TTL extends the lease")
	lease.ExpiresAt = renewed.ExpiresAt
	equalList(h, list(lease), h.leases(metastore.LeaseFilter{}), "a renewal keeps Epoch and AcquiredAt")

	h.commit(consumer, 1)
	undated := segment(0, 9)
	undated.CreatedAt = time.Time{}
	h.addSegments(undated)
	segments := h.segments(leader)
	require.Len(h, segments, 1, "an added segment is listed")
	agent := h.agent(alice)
	for _, at := range list(topic.CreatedAt, agent.StartedAt, agent.LastHeartbeat, h.offset(consumer).CommittedAt, segments[0].CreatedAt) {
		require.WithinDuration(h, lease.AcquiredAt, at, 20*time.Minute, "every time that the store sets comes from one clock")
	}
	require.WithinDuration(h, time.Now(), lease.AcquiredAt, 24*time.Hour, "without WithClock the store uses a real clock")
}
