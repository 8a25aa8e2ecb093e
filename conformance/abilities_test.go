package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	ms "github.com/metastore/metastore"
	"github.com/metastore/metastore/conformance/internal/harness"
)

// decliner embeds a Store that has every ability, and answers errors.ErrUnsupported from all their methods.
type decliner struct{ *ms.Store }

func (decliner) UpdateTopic(context.Context, string, ms.TopicUpdate) (ms.Topic, error) {
	return ms.Topic{}, errors.ErrUnsupported
}

func (decliner) DeleteConsumerOffsets(context.Context, string, string) error {
	return errors.ErrUnsupported
}

func (decliner) RenewSession(context.Context, string, map[string]string) error {
	return errors.ErrUnsupported
}

func (decliner) ExpireAgent(context.Context, ms.AgentInfo) error { return errors.ErrUnsupported }

func (decliner) ReadClock(context.Context) (time.Time, error) {
	return time.Time{}, errors.ErrUnsupported
}

func (decliner) Notify(context.Context, string, string) error { return errors.ErrUnsupported }

func (decliner) AwaitNotification(context.Context, string, string, time.Duration) (string, error) {
	return "", errors.ErrUnsupported
}

func (decliner) SetDrain(context.Context, string, bool) error { return errors.ErrUnsupported }

func (decliner) SetPin(context.Context, ms.LeaseKey, string) error { return errors.ErrUnsupported }

func (decliner) GetPlacement(context.Context, *string) (ms.Placement, error) {
	return ms.Placement{}, errors.ErrUnsupported
}

func (decliner) AppendSegment(context.Context, ms.SegmentInfo, ms.Fence) error {
	return errors.ErrUnsupported
}

func (decliner) ReplaceSegments(context.Context, []ms.SegmentInfo, ms.SegmentInfo, ms.Fence) error {
	return errors.ErrUnsupported
}

func (decliner) StartOffset(context.Context, string, int32) (int64, error) {
	return 0, errors.ErrUnsupported
}

func (decliner) RaiseBaseEpoch(context.Context, string, string, int64) error {
	return errors.ErrUnsupported
}

func (decliner) ListBounds(context.Context, string) ([]ms.Bounds, error) {
	return nil, errors.ErrUnsupported
}

// wrappers are ways to put a backend around a Store, by the name of their scheme.
var wrappers = map[string]func(*ms.Store) ms.MetadataStore{
	"declining": func(s *ms.Store) ms.MetadataStore { return decliner{s} },
	"bare":      func(s *ms.Store) ms.MetadataStore { return struct{ ms.MetadataStore }{s} },
	"embedding": func(s *ms.Store) ms.MetadataStore { return struct{ *ms.Store }{s} },
}

func init() {
	for scheme, wrap := range wrappers {
		ms.Register(scheme, func(ctx context.Context, dsn string, opts ms.Options) (ms.MetadataStore, error) {
			store, err := ms.Open(ctx, strings.TrimPrefix(dsn, scheme+":"), ms.WithClock(opts.Now))
			return wrap(store), err
		})
	}
}

func newMemoryDSN() string { return "memory://" + rand.Text() }

func TestABackendThatDeclinesEveryAbilityPasses(t *testing.T) {
	t.Parallel()
	results, err := Check(t.Context(), "declining:"+newMemoryDSN())
	require.NoError(t, err)
	for _, r := range results {
		switch r.Subject {
		case "UpdateTopic", "DeleteOffsets", "Sessions", "Notifications", "Placement":
			assert.Equal(t, Skipped, r.Outcome, "%+v", r)
			assert.Contains(t, r.Message, "answers errors.ErrUnsupported")
		case "Bounds", "Model", "Linearizability":
			assert.Equal(t, Passed, r.Outcome, "%+v", r)
		default:
			assert.NotEqual(t, Failed, r.Outcome, "%+v", r)
		}
	}
}

func TestOnlyAWrapperThatEmbedsAStoreKeepsItsAbilities(t *testing.T) {
	for _, name := range harness.List("UpdateTopic/", "DeleteOffsets/", "Sessions/", "Notifications/", "Placement/", "Log/") {
		requireOutcome(t, Passed, "", resultOf(t, name, "embedding:"+newMemoryDSN(), configure(nil)))
		requireOutcome(t, Skipped, "the backend is no ", resultOf(t, name, "bare:"+newMemoryDSN(), configure(nil)))
	}
}

// Each case here is the first of its run, and so meets the answer itself.
func TestACaseStartsAgainWithoutADeclinedAbility(t *testing.T) {
	run, wait := together(t)
	defer wait()
	server := echoServer(t)
	for _, name := range harness.List(
		"Bounds/EveryPartition", "Model/", "Linearizability/", "Leaks/CloseLeavesNoConnections",
		"Faults/Cut", "Faults/ServerThatRefuses", "StaleReads/HandleThatIsCutOff",
	) {
		run(name, func(t *testing.T) {
			dsn := "declining:" + diallerDSN(server, func(*dialler) {})
			requireOutcome(t, Passed, "", resultOf(t, name, dsn, configure(nil)))
		})
	}
	result := resultOf(t, "Races/Placement", "declining:"+newMemoryDSN(), configure(nil))
	requireOutcome(t, Skipped, "has the methods of PlacementKeeper, but answers errors.ErrUnsupported", result)
}

func TestARequiredMethodMayNotBeDeclined(t *testing.T) {
	dsn := brokenDSN(func(b *broken) {
		b.commit = func(ms.ConsumerOffset, ms.Fence) error { return errors.ErrUnsupported }
	}, false)
	requireOutcome(t, Failed, "unsupported", resultOf(t, "Offsets/", dsn, configure(nil)))
}
