package conformance

import (
	"context"
	"fmt"
	"time"

	"github.com/metastore/metastore"
)

// This file cuts short the writes that outgrow one transaction, which a backend makes in parts.

// strikeLast makes a call once to count its requests, and again with the server gone from the last.
// It does nothing without a proxy.
func (h *harness) strikeLast(m method) {
	h.Helper()
	rewrite, server, whyNot := h.route()
	if whyNot != "" {
		return
	}
	x, err := m.prepare()
	h.ok(err, "the store answers while nothing is wrong with the network")
	requests := h.interleave(h.cfg.waits.lock, func(s *metastore.Store) { err = x.call(h.ctx, s) }, func(int) error { return nil })
	h.ok(err, m.name+" succeeds while nothing is wrong with the network")
	// The count can vary, as with the connections that parallel requests open.
	for n, struck := requests, false; n > 0 && !struck; n -= max(1, n/4) {
		struck, err = h.strike(rewrite, server, m, serverGone, int32(n))
		h.noBreaches(err)
	}
}

func longWritesAreCutShort(h *harness) {
	h.needProxy()
	width := int32(pastCaps[len(pastCaps)-1])
	h.setUp(width)
	e := &exercises{harness: h}
	newKeys := func() []metastore.LeaseKey {
		group, keys := e.newName(), make([]metastore.LeaseKey, width)
		for id := range width {
			keys[id] = metastore.LeaseKey{Topic: orders, Partition: id, ConsumerGroup: group}
		}
		return keys
	}
	h.strikeLast(method{fmt.Sprintf("AcquirePartitionLeases of %d keys", width), func() (exercise, error) { return e.acquiringKeys(newKeys()), nil }})
	h.strikeLast(method{fmt.Sprintf("ReleasePartitionLeases of %d keys", width), func() (exercise, error) {
		keys := newKeys()
		leases, err := h.a.AcquirePartitionLeases(h.ctx, keys, alice, time.Hour)
		return exercise{
			call: func(ctx context.Context, s *metastore.Store) error { return s.ReleasePartitionLeases(ctx, leases) },
			applied: func() error {
				return counted[metastore.PartitionLease]("live leases", 0)(h.b.ListPartitionLeases(h.ctx, metastore.LeaseFilter{ConsumerGroup: &keys[0].ConsumerGroup}))
			},
		}, err
	}})
}

// deletingGroupOn deletes a group that has an offset on each of some topics.
func (h *harness) deletingGroupOn(topics ...string) method {
	return method{"DeleteConsumerGroup among many topics", func() (x exercise, err error) {
		for _, topic := range topics {
			if err == nil {
				err = h.a.CommitOffset(h.ctx, h.offsetAt(metastore.LeaseKey{Topic: topic, ConsumerGroup: scratch}, 1), metastore.Unfenced)
			}
		}
		return exercise{
			call: func(ctx context.Context, s *metastore.Store) error { return s.DeleteConsumerGroup(ctx, scratch) },
			applied: func() error {
				return counted[metastore.ConsumerOffset]("offsets", 0)(h.b.ListConsumerOffsets(h.ctx, metastore.OffsetFilter{ConsumerGroup: scratch}))
			},
		}, err
	}}
}
