package conformance

import (
	"context"
	"errors"
	"slices"

	"github.com/metastore/metastore"
)

// optionalMethods are the writes of those optional interfaces that the backend has.
func (e *exercises) optionalMethods() []method {
	methods := []method{{"ReleasePartitionLeases", e.releasingInBulk}, {"AddSegments", e.addingRun}}
	if _, err := e.a.ReadClock(e.ctx); !errors.Is(err, errors.ErrUnsupported) {
		methods = append(methods, method{"RenewSession", e.renewingSession}, method{"ExpireAgent", e.expiring})
	}
	if _, err := e.a.GetPlacement(e.ctx, nil); !errors.Is(err, errors.ErrUnsupported) {
		methods = append(methods, method{"SetPin", e.pinning})
	}
	if e.logKeeper {
		methods = append(methods, method{"AppendSegment", e.appendingSegment}, method{"ReplaceSegments", e.replacingSegments})
	}
	if err := e.a.DeleteConsumerOffsets(e.ctx, "missing", "missing"); !errors.Is(err, errors.ErrUnsupported) {
		methods = append(methods, method{"DeleteConsumerOffsets", e.deletingOffsets})
	}
	return methods
}

func (e *exercises) releasingInBulk() (exercise, error) {
	first, firstErr := e.newLease("", alice)
	second, secondErr := e.newLease("", alice)
	return exercise{
		call: func(ctx context.Context, s *metastore.Store) error {
			return s.ReleasePartitionLeases(ctx, list(first, second))
		},
		applied: func() error {
			return errors.Join(
				gone("the first lease", errOf(e.b.GetPartitionLease(e.ctx, first.LeaseKey))),
				gone("the second lease", errOf(e.b.GetPartitionLease(e.ctx, second.LeaseKey))))
		},
	}, errors.Join(firstErr, secondErr)
}

func (e *exercises) renewingSession() (exercise, error) {
	id := e.newName()
	return exercise{
		call: func(ctx context.Context, s *metastore.Store) error { return s.RenewSession(ctx, id, beat("s", 2)) },
		applied: func() error {
			agent, err := e.b.GetAgent(e.ctx, id)
			return expect(beat("s", 2)[metastore.SessionKey], agent.Metadata[metastore.SessionKey], err)
		},
	}, e.a.RegisterAgent(e.ctx, metastore.AgentInfo{ID: id, Metadata: beat("s", 1)})
}

func (e *exercises) expiring() (exercise, error) {
	seen := e.registered(metastore.AgentInfo{ID: e.newName(), Metadata: beat("s", 1)})
	return exercise{
		call:    func(ctx context.Context, s *metastore.Store) error { return s.ExpireAgent(ctx, seen) },
		applied: func() error { return gone("the agent", errOf(e.b.GetAgent(e.ctx, seen.ID))) },
	}, e.a.RegisterAgent(e.ctx, seen)
}

func (e *exercises) pinning() (exercise, error) {
	pin := metastore.Pin{LeaseKey: e.newKey(scratch), Name: alice}
	return exercise{
		call: func(ctx context.Context, s *metastore.Store) error { return s.SetPin(ctx, pin.LeaseKey, pin.Name) },
		applied: func() error {
			placement, err := e.b.GetPlacement(e.ctx, &pin.ConsumerGroup)
			return expect(true, slices.Contains(placement.Pins, pin), err)
		},
	}, nil
}
