package coordinator

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metastore/metastore"
)

// The causes with which a handler's context ends.
var (
	// ErrRebalanced means that the partition is going to another member. The lease is still held.
	ErrRebalanced = errors.New("coordinator: partition rebalanced")
	// ErrLeaseLost means that the lease is gone, or too close to expiry to rely on.
	ErrLeaseLost = errors.New("coordinator: lease lost")
	// ErrStopping means that Run is ending. The lease is still held.
	ErrStopping = errors.New("coordinator: stopping")
)

// Handler works on one partition until ctx ends, with ErrRebalanced, ErrLeaseLost or ErrStopping as
// its context.Cause. If it returns before that, fails or panics, it is logged and started again
// with backoff.
type Handler func(ctx context.Context, a *Assignment) error

// Observer is a [metastore.Observer] that also follows the coordinators on its store.
type Observer interface {
	// Assigned is called, and must not block, as a member starts on a partition. The function that
	// it returns is called once the handler is drained, with the cause with which Held ended.
	Assigned(ctx context.Context, lease metastore.PartitionLease) (ended func(cause error))
}

// Coordinator is one member of a group. Its methods are safe for concurrent use.
type Coordinator struct {
	store *metastore.Store
	cfg   Config
	id    string
	log   *slog.Logger
	ran   atomic.Bool

	// Set by Run. life carries the values of Run's context, and outlasts it by the drain.
	handle Handler
	life   context.Context
	fail   context.CancelCauseFunc

	wakeBeat, wakeRenew, wakePoll signal
	releaseSlots                  chan struct{}
	working                       sync.WaitGroup // assignments whose handlers have not been drained
	owners                        ownerCache

	mu       sync.Mutex
	assigned map[metastore.LeaseKey]*Assignment       // until its lease is handed to release
	retiring map[metastore.LeaseKey][]metastore.Fence // terms whose release is not yet confirmed
	leaving  bool
	joined   bool // a heartbeat has succeeded since the last deregistration
	lastBeat beat
	doubted  time.Time // when an acquire last had an unknown outcome
}

// New checks a Config and returns a member that has not yet joined. A bad field is
// [metastore.ErrInvalid].
func New(store *metastore.Store, cfg Config) (*Coordinator, error) {
	if store == nil {
		return nil, fmt.Errorf("coordinator: %w: store must not be nil", metastore.ErrInvalid)
	}
	cfg, err := cfg.complete()
	if err != nil {
		return nil, err
	}
	c := &Coordinator{
		store: store, cfg: cfg, id: cfg.Agent.ID + "-" + strings.ToLower(rand.Text()[:10]),
		wakeBeat: newSignal(), wakeRenew: newSignal(), wakePoll: newSignal(),
		releaseSlots: make(chan struct{}, parallelReleases),
		assigned:     map[metastore.LeaseKey]*Assignment{}, retiring: map[metastore.LeaseKey][]metastore.Fence{},
	}
	c.log = cfg.Logger.With("agent", c.id, "consumer_group", cfg.ConsumerGroup)
	if err := c.checkLimits(); err != nil {
		return nil, err
	}
	return c, nil
}

// AgentID returns the ID that the member registers under: its name, and a suffix that is new for
// each Coordinator.
func (c *Coordinator) AgentID() string { return c.id }

// Run joins the group and runs handle on each partition that the member comes to own. It may be
// called once. When ctx ends it drains every handler, deregisters and returns nil, or an error if
// the store could not be told.
//
// A store outage never ends Run. A closed store does, and so does an address that another live
// agent keeps for longer than [metastore.HeartbeatTimeout].
func (c *Coordinator) Run(ctx context.Context, handle Handler) error {
	if handle == nil {
		return fmt.Errorf("coordinator: %w: handler must not be nil", metastore.ErrInvalid)
	}
	if c.ran.Swap(true) {
		return fmt.Errorf("coordinator: %w: Run may be called only once", metastore.ErrInvalid)
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	failed, fail := context.WithCancelCause(life)
	defer fail(nil)
	c.handle, c.life, c.fail = handle, life, fail

	polling, stopPolling := context.WithCancel(life)
	keeping, stopKeeping := context.WithCancel(life)
	var loops sync.WaitGroup
	loops.Go(func() { c.beatLoop(keeping) })
	loops.Go(func() { c.renewLoop(keeping) })
	loops.Go(func() { c.pollLoop(polling) })
	select {
	case <-ctx.Done():
	case <-failed.Done():
	}

	stopPolling()
	c.drainAll()
	stopKeeping()
	// A heartbeat that landed after the deregistration would bring the member back.
	waitAtMost(&loops, min(c.cfg.silence()/4, 5*time.Second))
	err := c.leave()
	if cause := context.Cause(failed); cause != nil {
		return fmt.Errorf("coordinator: %w", cause)
	}
	return err
}

func (c *Coordinator) drainAll() {
	c.mu.Lock()
	c.leaving = true
	for _, a := range c.assigned {
		a.stop(ErrStopping)
	}
	c.mu.Unlock()
	c.wakeBeat.raise()
	c.working.Wait()
}

// Owns returns the member's assignment on a partition for as long as its Held context lasts. It
// asks no store.
func (c *Coordinator) Owns(topic string, partition int32) (*Assignment, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := c.assigned[c.key(topic, partition)]
	// After a pause the timer that ends Held may not have fired yet.
	if a == nil || a.held.Err() != nil || time.Since(a.renewed) >= c.cfg.safeFor() {
		return nil, false
	}
	return a, true
}

func (c *Coordinator) key(topic string, partition int32) metastore.LeaseKey {
	return metastore.LeaseKey{Topic: topic, Partition: partition, ConsumerGroup: c.cfg.ConsumerGroup}
}

// report deals with a failed store call: it ends Run if the store is closed, and otherwise logs.
func (c *Coordinator) report(what string, err error) {
	switch {
	case errors.Is(err, metastore.ErrClosed):
		c.fail(err)
	case !errors.Is(err, context.Canceled):
		c.log.Warn(what+" failed", "error", err)
	}
}
