package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
)

var concurrencyCases = []testCase{
	{"OneOfManyAgentsWinsALease", pressed(oneAgentWins)},
	{"OneOfManyAgentsWinsAGroupsLease", pressed(oneConsumerWins)},
	{"RacingAcquiresOfOneAgentShareATerm", pressed(oneAgentSharesATerm)},
	{"NoEpochIsGrantedTwiceUnderChurn", pressed(churnKeepsEpochs)},
	{"RenewalAndTakeoverNeverBothSucceed", pressed(renewalRacesTakeover)},
	{"RenewalNeverUndoesARelease", pressed(renewalRacesRelease)},
	{"LateReleaseNeverEndsTheNextTerm", pressed(releaseRacesTakeover)},
	{"NoFencedWriteLandsAfterTheNextGrant", pressedHard(12, writesRaceTakeover)},
	{"NoLeaseSurvivesARacingDeregistration", pressed(acquiresRaceDeregistration)},
	{"NoWriteSurvivesARacingDeleteTopic", pressedHard(16, writesRaceDeleteTopic)},
	{"OneCreateTopicWinsAndIsNeverSeenHalfMade", pressed(oneCreateWins)},
	{"OneDeleteTopicWins", pressed(oneDeleteWins)},
	{"HighestWatermarkWins", pressed(highestWatermarkWins)},
	{"OneOfOverlappingSegmentsWins", pressed(oneSegmentWins)},
	{"RacingDeletesCountEachSegmentOnce", pressed(deletesCountOnce)},
	{"ContentionIsNeverAConflict", pressed(contentionIsNoConflict)},
	{"OneAgentWinsAnAddress", pressed(oneAgentWinsAddress)},
	{"ListHoldsAllThatWasThereThroughout", pressed(listDuringChurn)},
}

const (
	// rounds repeats a race, which a broken backend may pass once by luck.
	rounds = 6
	racers = 6
)

func racer(i int) string { return "racer-" + strconv.Itoa(i) }

func (h *harness) registerRacers() {
	h.Helper()
	for i := range racers {
		h.register(racer(i))
	}
}

// okOr requires that a racing call succeeded, or gave one of the refusals.
func (h *harness) okOr(err error, rule string, refusals ...error) {
	h.Helper()
	if !slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) }) {
		h.ok(err, rule)
	}
}

func oneAgentWins(h *harness) { raceForLeases(h, "") }

func oneConsumerWins(h *harness) { raceForLeases(h, billing) }

func raceForLeases(h *harness, group string) {
	topic := h.createTopic(orders, 3)
	h.registerRacers()
	// Each key is raced for when it is new, and after two of the endings.
	for round := range 9 {
		key := metastore.LeaseKey{Topic: orders, Partition: int32(round / 3), ConsumerGroup: group}
		leases := make([]metastore.PartitionLease, racers)
		errs := h.race(racers, func(i int) (err error) {
			leases[i], err = h.via(i).AcquirePartitionLease(h.ctx, key, racer(i), ttl)
			return err
		})
		won := h.winner(errs, metastore.ErrConflict, "of agents racing for a free lease, exactly one gets it")
		equal(h, h.term(topic, key, racer(won), int64(round%3+1)), leases[won], "a race for a lease uses up one epoch")
		for _, err := range slices.Delete(errs, won, won+1) {
			h.held(err, leases[won], "the losers of a race are told who won")
		}
		h.live(leases[won], "the winner's lease is the one stored")
		endings[(round+round/3)%3].end(h, leases[won])
	}
}

func oneAgentSharesATerm(h *harness) {
	h.setUp(1)
	for round := range int64(rounds) {
		leases := make([]metastore.PartitionLease, racers)
		h.ok(errors.Join(h.race(racers, func(i int) (err error) {
			leases[i], err = h.via(i).AcquirePartitionLease(h.ctx, leader, alice, ttl+time.Duration(i)*time.Second)
			return err
		})...), "an agent never conflicts with itself")
		for _, lease := range leases {
			equal(h, round+1, lease.Epoch, "of one agent's racing acquires, one grants and the rest renew")
		}
		h.live(leases[racers-1], "of racing renewals, the latest expiry stays")
		h.advance(time.Minute)
	}
}

func churnKeepsEpochs(h *harness) {
	h.createTopic(orders, 1)
	h.registerRacers()
	granted := make([][]int64, racers)
	h.ok(errors.Join(h.race(racers, func(i int) error {
		for range 8 {
			lease, err := h.via(i).AcquirePartitionLease(h.ctx, leader, racer(i), ttl)
			if errors.Is(err, metastore.ErrConflict) {
				continue
			}
			if err != nil {
				return err
			}
			granted[i] = append(granted[i], lease.Epoch)
			if err := h.via(i).ReleasePartitionLease(h.ctx, lease); err != nil {
				return err
			}
		}
		return nil
	})...), "a lease stays its holder's until the holder releases it")
	epochs := slices.Sorted(slices.Values(slices.Concat(granted...)))
	require.NotEmpty(h, epochs, "a free lease is granted to someone")
	for i, epoch := range epochs {
		equal(h, int64(i+1), epoch, fmt.Sprintf("epochs are granted once each, without gaps: %v", epochs))
	}
}

func renewalRacesTakeover(h *harness) {
	h.setUp(1)
	// To this handle the lease has just expired, while to a it is live.
	ahead := h.openSkewed(ttl)
	for range rounds {
		h.acquire(leader, alice)
		var leases [2]metastore.PartitionLease
		won := h.winner(h.race(2, func(i int) (err error) {
			leases[i], err = list(h.a, ahead)[i].AcquirePartitionLease(h.ctx, leader, list(alice, bob)[i], time.Hour)
			return err
		}), metastore.ErrConflict, "of a renewal and a takeover that race, exactly one succeeds")
		h.live(leases[won], "the winner's lease is the one stored")
		h.release(leases[won])
	}
}

func renewalRacesRelease(h *harness) {
	h.setUp(1)
	for range rounds {
		lease := h.acquire(leader, alice)
		h.advance(tick)
		var again metastore.PartitionLease
		h.ok(errors.Join(h.raceAll(
			func() (err error) { again, err = h.a.AcquirePartitionLease(h.ctx, leader, alice, ttl); return err },
			func() error { return h.b.ReleasePartitionLease(h.ctx, lease) },
		)...), "a renewal and a release of one term both succeed, in either order")
		if again.Epoch == lease.Epoch {
			h.notLive(leader, "a term that was renewed and released has ended")
		} else {
			h.live(again, "an acquire that follows a release is a new grant")
		}
	}
}

func releaseRacesTakeover(h *harness) {
	h.setUp(1)
	lease := h.acquire(leader, alice)
	for round := range rounds {
		h.advance(ttl)
		old := lease
		errs := h.raceAll(
			func() (err error) {
				lease, err = h.a.AcquirePartitionLease(h.ctx, leader, list(bob, alice)[round%2], ttl)
				return err
			},
			func() error { return h.b.ReleasePartitionLease(h.ctx, old) },
		)
		h.ok(errs[0], "an expired lease is taken over, whether or not it is being released")
		h.okOr(errs[1], "a release that races a takeover succeeds or is fenced", metastore.ErrFenced)
		h.live(lease, "a late release cannot end a newer term")
	}
}

func writesRaceTakeover(h *harness) {
	const burst = 3
	h.setUp(1)
	for _, kind := range []struct {
		name    string
		key     metastore.LeaseKey
		prepare func(at int64)
		write   func(at int64) write
		// read returns the last value of at that was applied.
		read func() (int64, error)
	}{
		{"DeleteSegmentsBefore", leader, func(at int64) { h.addSegments(segment(at, at)) },
			func(at int64) write { return trimming("", at) },
			func() (int64, error) { return segmentBound(h, 0) }},
		{"AddSegment", leader, nil,
			func(at int64) write { return adding("", at, at) },
			func() (int64, error) { return segmentBound(h, -1) }},
		{"UpdateHighWatermark", leader, nil,
			func(at int64) write { return raising("", at) },
			func() (int64, error) { p, err := h.b.GetPartition(h.ctx, orders, 0); return p.HighWatermark, err }},
		{"CommitOffset", consumer, nil,
			func(at int64) write { return committing("", at) },
			func() (int64, error) {
				o, err := h.b.GetCommittedOffset(h.ctx, billing, orders, 0)
				return o.Offset, err
			}},
	} {
		h.deleteTopic(orders)
		h.createTopic(orders, 1)
		if kind.prepare != nil {
			for at := range int64(rounds*burst + 1) {
				kind.prepare(at)
			}
		}
		lease := h.acquire(kind.key, alice)
		h.ok(kind.write(0).do(h, h.a, kind.key, lease.Fence()), "the newest fence is accepted")
		var acknowledged, seen int64
		for range rounds {
			h.advance(ttl)
			old := lease.Fence()
			errs := h.raceAll(
				func() error {
					for range burst {
						if err := kind.write(acknowledged+1).do(h, h.a, kind.key, old); err != nil {
							return err
						}
						acknowledged++
					}
					return nil
				},
				func() (err error) {
					if lease, err = h.b.AcquirePartitionLease(h.ctx, kind.key, bob, ttl); err == nil {
						seen, err = kind.read()
					}
					return err
				},
			)
			h.okOr(errs[0], kind.name+" that races a takeover succeeds or is fenced", metastore.ErrFenced)
			h.ok(errs[1], "an expired lease is taken over while its last holder writes")
			// A delete works in steps, so one that was fenced may have taken its only segment first.
			if kind.prepare != nil && errs[0] != nil && seen == acknowledged+1 {
				acknowledged++
			}
			equal(h, acknowledged, seen, kind.name+" checks its fence atomically, so the next holder sees every acknowledged write")
			final, err := kind.read()
			h.ok(err, "a partition can be read")
			equal(h, seen, final, kind.name+" under an old fence never lands after the next grant")
		}
	}
}

// segmentBound returns the BaseOffset of the first segment, or with -1 of the last.
func segmentBound(h *harness, index int) (int64, error) {
	segments, err := h.b.ListSegments(h.ctx, orders, 0, 0, 0)
	if err != nil || len(segments) == 0 {
		return -1, err
	}
	return segments[(index+len(segments))%len(segments)].BaseOffset, nil
}

func acquiresRaceDeregistration(h *harness) {
	h.setUp(racers)
	for range rounds {
		h.acquire(leaderOf(1), alice) // so that one of the racers renews
		errs := h.race(racers, func(i int) error {
			switch i {
			case racers / 2:
				return h.b.DeregisterAgent(h.ctx, alice)
			default:
				return errOf(h.a.AcquirePartitionLease(h.ctx, leaderOf(int32(i)), alice, time.Hour))
			}
		})
		h.ok(errs[racers/2], "an agent is deregistered while it acquires")
		for _, err := range errs {
			h.okOr(err, "an acquire that races its agent's deregistration succeeds or is ErrNotFound", metastore.ErrNotFound)
		}
		h.register(alice)
		equalList(h, nil, h.leases(metastore.LeaseFilter{}), "deregistering ends even the leases that racing calls got")
	}
}

func writesRaceDeleteTopic(h *harness) {
	h.setUp(1)
	for round := range rounds {
		calls := list(func() error { return errOf(h.a.AcquirePartitionLease(h.ctx, leader, alice, ttl)) })
		for _, w := range writes {
			calls = append(calls, func() error { return w.do(h, h.a, w.guard(leader), metastore.Unfenced) })
		}
		at := round % len(calls)
		errs := h.raceAll(slices.Insert(calls, at, func() error { return h.b.DeleteTopic(h.ctx, orders) })...)
		h.ok(errs[at], "a topic is deleted while it is written to")
		for _, err := range errs {
			h.okOr(err, "a write that races DeleteTopic succeeds or is ErrNotFound", metastore.ErrNotFound)
		}
		const rule = "deleting a topic takes even what racing calls wrote"
		equalList(h, nil, h.offsets(metastore.OffsetFilter{}), rule)
		equalList(h, nil, h.leases(everyLease), rule)
		h.pristine(h.createTopic(orders, 1), rule)
	}
}
