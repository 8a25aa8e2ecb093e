package conformance

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	ms "github.com/metastore/metastore"
	"github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/conformance/internal/model"
	"github.com/metastore/metastore/conformance/internal/paging"
	"github.com/metastore/metastore/conformance/internal/races"
	"github.com/metastore/metastore/internal/conformance/op"
)

func requireCaught(t *testing.T, dsn, caughtBy, phrase string) {
	result := verdictAt(t, dsn, caughtBy)
	require.Equal(t, Failed, result.Outcome, "%s %s", caughtBy, result.Message)
	require.Regexp(t, "; "+regexp.QuoteMeta(phrase)+".*; let go", result.Message)
}

func TestOrderedRacesCatchEveryRaceMutant(t *testing.T) {
	for _, m := range slices.Concat(raceMutants, logRaceMutants) {
		t.Run(m.name+"/AcrossANetwork", func(t *testing.T) { requireCaught(t, wiredDSN(t, m.bug), m.caughtBy, m.phrase) })
		t.Run(m.name+"/InTheProcess", func(t *testing.T) {
			t.Parallel() // it mostly waits for the memory backend's lock
			requireCaught(t, brokenDSNWith(m.bug, false, true), m.caughtBy, m.phrase)
		})
	}
}

// A gap with no request, clock or context in it can be hit only by chance, which may take several runs.
func TestRepetitionCatchesRacesThatHaveNoSteps(t *testing.T) {
	for _, m := range harness.Where(raceMutants, func(m raceMutant) bool { return m.repeatedBy != "" }) {
		t.Run(m.name, func(t *testing.T) {
			var result Result
			for try := 0; try < 40 && result.Outcome != Failed; try++ {
				result = verdictOn(t, m.bug, m.repeatedBy)
			}
			require.Equal(t, Failed, result.Outcome, "%s %s", m.repeatedBy, result.Message)
		})
	}
}

// resent makes a call again if its reply was lost.
func resent[T any](b *broken, call func() (T, error)) (T, error) {
	if value, err := call(); !b.wire.lost.Load() {
		return value, err
	}
	return call()
}

func resentWrite(b *broken, call func() error) error {
	return harness.ErrOf(resent(b, func() (bool, error) { return true, call() }))
}

var resendMutants = []mutant{
	{"CommitIsResent", "LostReplies/Offsets", "alice commits offset 30", func(b *broken) {
		b.commit = func(o ms.ConsumerOffset, f ms.Fence) error {
			return resentWrite(b, func() error { return b.sound.commit(o, f) })
		}
	}},
	{"AppliedWatermarkIsReportedFenced", "LostReplies/Watermarks", "bob took over", func(b *broken) {
		b.raise = func(topic string, id int32, to int64, f ms.Fence) error {
			return resentWrite(b, func() error { return b.sound.raise(topic, id, to, f) })
		}
	}},
	{"SegmentIsResent", "LostReplies/Segments", "alice deletes the segments", func(b *broken) {
		b.addSegment = func(s ms.SegmentInfo, f ms.Fence) error {
			return resentWrite(b, func() error { return b.sound.addSegment(s, f) })
		}
	}},
	{"AcquireIsResent", "LostReplies/Leases", "the lease was released", func(b *broken) {
		b.acquire = func(k ms.LeaseKey, agent string, d time.Duration) (ms.PartitionLease, error) {
			return resent(b, func() (ms.PartitionLease, error) { return b.sound.acquire(k, agent, d) })
		}
	}},
	{"BatchIsResent", "LostReplies/LeaseBatches", "a lease was released", func(b *broken) {
		b.batch = func(keys []ms.LeaseKey, agent string, d time.Duration) ([]ms.PartitionLease, error) {
			return resent(b, func() ([]ms.PartitionLease, error) { return b.sound.batch(keys, agent, d) })
		}
	}},
	{"HeartbeatIsResent", "LostReplies/Agents", "alice was deregistered", func(b *broken) {
		b.register = func(a ms.AgentInfo) error { return resentWrite(b, func() error { return b.sound.register(a) }) }
	}},
	{"DeregistrationIsResent", "LostReplies/Agents", "alice registered anew", func(b *broken) {
		b.deregister = func(id string) error { return resentWrite(b, func() error { return b.sound.deregister(id) }) }
	}},
	{"GroupDeletionIsResent", "LostReplies/Offsets", "another offset was committed", func(b *broken) {
		b.deleteGroup = func(group string) error { return resentWrite(b, func() error { return b.sound.deleteGroup(group) }) }
	}},
	{"CreateIsResent", "LostReplies/Topics", "the topic was deleted", func(b *broken) {
		b.createTopic = func(t ms.Topic) (ms.Topic, error) {
			return resent(b, func() (ms.Topic, error) { return b.sound.createTopic(t) })
		}
	}},
	{"UpdateIsResent", "LostReplies/UpdateTopic", "the same field was updated", func(b *broken) {
		b.updateTopic = func(name string, u ms.TopicUpdate) (ms.Topic, error) {
			return resent(b, func() (ms.Topic, error) { return b.sound.updateTopic(name, u) })
		}
	}},
	{"DeleteIsResent", "LostReplies/Topics", "the topic was made anew", func(b *broken) {
		b.deleteTopic = func(name string) error { return resentWrite(b, func() error { return b.sound.deleteTopic(name) }) }
	}},
}

func TestLostRepliesCatchEveryResend(t *testing.T) {
	for _, m := range slices.Concat(resendMutants, logResendMutants) {
		t.Run(m.name, func(t *testing.T) { requireCaught(t, wiredDSN(t, m.bug), m.caughtBy, m.phrase) })
	}
}

func TestATrimThatFencesOnlyItsFirstStepIsCaught(t *testing.T) {
	cfg := configure(nil)
	cfg.Waits.Lock = time.Minute // the mutant holds no lock, so a rival that is late is only slow
	result := runCase(t.Context(), cfg, wiredDSN(t, func(b *broken) {
		b.trim = func(topic string, id int32, before int64, f ms.Fence) (int, error) {
			first, err := b.sound.trim(topic, id, min(before, 1000), f)
			if err != nil {
				return 0, err
			}
			rest, err := b.sound.trim(topic, id, before, ms.Unfenced)
			return first + rest, err
		}
	}), harness.Subject{}, harness.Case{Check: func(h *harness.Harness) {
		h.SetUp(1)
		all := harness.List(harness.Segment(0, 999), harness.Segment(1000, 1024))
		h.AddSegments(all...)
		paging.TrimIsFencedPastAPage(h, all, h.Acquire(harness.Leader, harness.Alice))
	}})
	requireOutcome(t, Failed, "bob took over and saw 1 of 2", result)
}

// inSteps uses the freedom that the contract gives: it trims, deletes and deregisters a key at a time.
func inSteps(b *broken) {
	b.trim = func(topic string, id int32, before int64, f ms.Fence) (int, error) {
		first, err := b.sound.trim(topic, id, before/2, f)
		if err != nil {
			return 0, err
		}
		rest, err := b.sound.trim(topic, id, before, f)
		return first + rest, err
	}
	b.deleteTopic = func(name string) error {
		_, _ = b.sound.trim(name, 1, races.TrimmedTo, ms.Unfenced)
		return b.sound.deleteTopic(name)
	}
	b.deregister = func(id string) error {
		for _, l := range harness.Known(b.sound.listLeases(ms.LeaseFilter{AgentID: id})) {
			_ = b.sound.release(l)
		}
		return b.sound.deregister(id)
	}
	b.batch = func([]ms.LeaseKey, string, time.Duration) ([]ms.PartitionLease, error) {
		return nil, errors.ErrUnsupported
	}
}

// The store has no LeaseBatcher, and each of its steps may be delayed. Repeat this with -count, on a busy machine.
func TestASoundStoreWithRandomDelaysPassesTheRacingSubjects(t *testing.T) {
	t.Parallel()
	delayed := func(b *broken) {
		inSteps(b)
		b.wire.jitter = true
	}
	cases := map[string][]harness.Case{
		"Races": races.RaceCases, "LostReplies": races.LostReplyCases, "Linearizability": model.LinearizabilityCases,
	}
	optional := harness.List("Sessions", "DeleteOffsets", "Placement", "BaseEpoch", "ReusedTopicID")
	for subject, all := range cases {
		require.NoError(t, harness.InParallel(len(all), 8, func(i int) error {
			result := verdictAt(t, wiredDSN(t, delayed), subject+"/"+all[i].Name)
			isOptional := slices.Contains(optional, all[i].Name)
			if !isOptional || !strings.HasPrefix(result.Message, harness.NotCheckedPrefix+"the backend ") {
				assert.Equal(t, Passed, result.Outcome, "%s/%s: %s", subject, all[i].Name, result.Message)
			}
			return nil
		}))
	}
}

func TestAWriteWithNoContestIsRacedOnItsExample(t *testing.T) {
	run := func(method op.Method, infect bug) (harness.Outcome, string) {
		o := op.Table()[slices.IndexFunc(op.Table(), func(o op.Operation) bool { return o.Name == method })]
		race := races.CasesOf(races.ExampleContest(o))[0]
		return harness.Subject{Unopened: true}.VerdictOn(t.Context(), harness.NewConfig(), wiredDSN(t, infect), race)
	}
	for method, mutant := range map[op.Method]string{
		"CommitOffset": "CommitFenceIsCheckedFirst", "AppendSegment": "AppendFenceIsCheckedFirst",
		"ReleasePartitionLeases": "ReleaseChecksFirst",
	} {
		outcome, message := run(method, inSteps)
		require.Equal(t, harness.Passed, outcome, message)
		all := slices.Concat(raceMutants, logRaceMutants)
		outcome, message = run(method, all[slices.IndexFunc(all, func(m raceMutant) bool { return m.name == mutant })].bug)
		require.Equal(t, harness.Failed, outcome, mutant)
		require.Contains(t, message, "; bob took over")
	}
}
