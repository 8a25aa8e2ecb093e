package coordinator

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/metastore/metastore"
)

// Config describes one member of a group.
type Config struct {
	// Agent is how the member registers. Its ID is a stable name, by default the host's. A
	// non-empty Address lets a restart take over from its earlier run at once, so coordinators in
	// one process need distinct or empty addresses. The store sets the times.
	Agent metastore.AgentInfo
	// ConsumerGroup is the group whose partitions to share. "" competes for their leadership.
	ConsumerGroup string
	// Topics need not exist yet.
	Topics []string
	// LeaseTTL is how long a crashed member keeps its partitions. Leases are renewed at half of
	// it. The default is 60 s.
	LeaseTTL time.Duration
	// PollInterval is how often members and topics are read. The default is 1 s.
	PollInterval time.Duration
	// DrainTimeout is how long a handler may take to return. The default is 30 s.
	DrainTimeout time.Duration
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

const minTTL, maxTTL = 10 * time.Millisecond, 24 * time.Hour

// complete returns a copy with the defaults filled in, or says which field is bad.
func (cfg Config) complete() (Config, error) {
	cfg.LeaseTTL = cmp.Or(cfg.LeaseTTL, time.Minute).Truncate(time.Millisecond)
	cfg.PollInterval = cmp.Or(cfg.PollInterval, time.Second)
	cfg.DrainTimeout = cmp.Or(cfg.DrainTimeout, 30*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	cfg.Topics = slices.Compact(slices.Sorted(slices.Values(cfg.Topics)))
	cfg.Agent.Metadata, cfg.Agent.StartedAt = maps.Clone(cfg.Agent.Metadata), time.Time{}
	switch {
	case len(cfg.Topics) == 0:
		return cfg, invalid("Topics", "must name at least one topic")
	case cfg.LeaseTTL < minTTL || cfg.LeaseTTL > maxTTL:
		return cfg, invalid("LeaseTTL", fmt.Sprintf("must be %v to %v", minTTL, maxTTL))
	case cfg.PollInterval < 0:
		return cfg, invalid("PollInterval", "must not be negative")
	case cfg.DrainTimeout < 0:
		return cfg, invalid("DrainTimeout", "must not be negative")
	}
	for key := range cfg.Agent.Metadata {
		if strings.HasPrefix(key, keyPrefix) {
			return cfg, invalid("Agent.Metadata", fmt.Sprintf("must not use the reserved key %q", key))
		}
	}
	if cfg.Agent.ID == "" {
		host, err := os.Hostname()
		if err != nil {
			return cfg, invalid("Agent.ID", "must be set, since the host's name is unknown: "+err.Error())
		}
		cfg.Agent.ID = host
	}
	return cfg, nil
}

// checkLimits checks the names and sizes that the member will store.
func (c *Coordinator) checkLimits() error {
	field := func(name string, err error) error {
		if err != nil {
			return fmt.Errorf("coordinator: Config.%s: %w", name, err)
		}
		return nil
	}
	fullest := map[string]int{}
	for _, topic := range c.cfg.Topics {
		if err := metastore.Validate(metastore.LeaseKey{Topic: topic}); err != nil {
			return field("Topics", err)
		}
		fullest[topic] = 999_999
	}
	return cmp.Or(
		field("ConsumerGroup", metastore.Validate(c.key(c.cfg.Topics[0], 0))),
		field("Agent.ID, with its suffix", metastore.Validate(metastore.AgentInfo{ID: c.id})),
		field("Agent", metastore.Validate(c.cfg.Agent)),
		field("Topics, which travel in Agent.Metadata", metastore.Validate(c.announce(fullest, math.MaxInt64, true))),
	)
}

func invalid(field, rule string) error {
	return fmt.Errorf("coordinator: %w: Config.%s %s", metastore.ErrInvalid, field, rule)
}

// safeFor is how long after a renewal was sent its handler may run. The store cuts its clock to the
// millisecond, which can bring the expiry forward by one.
func (cfg Config) safeFor() time.Duration { return cfg.LeaseTTL - cfg.LeaseTTL/8 - time.Millisecond }

// silence is how long a member may go without a heartbeat and keep its share.
func (cfg Config) silence() time.Duration { return min(cfg.LeaseTTL, metastore.HeartbeatTimeout) }

// hedge is how long a renewal or heartbeat may go unanswered before another is sent beside it. An
// outage of a quarter of the TTL, from the renewal at half, leaves an eighth: room for one more.
func (cfg Config) hedge() time.Duration { return cfg.silence() / 12 }

// glance is the time between a new member's looks at whether others are still arriving.
func (cfg Config) glance() time.Duration { return min(cfg.PollInterval/8, 125*time.Millisecond) }

// pause is the wait after a call has failed.
func (cfg Config) pause() time.Duration { return min(cfg.silence()/32, time.Second) }
