// Package core is the coordinator as a deterministic state machine. It takes events and the time, and
// returns actions. It reads no clock, starts no goroutine and waits for nothing, so a test can order
// every step. Package coordinator is the shell that does its I/O, and its doc explains the protocol.
//
// The decisions are those of the packages membership, ownership and plan. This one joins them, and
// turns what they need into store calls.
package core

import (
	"log/slog"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/membership"
	"github.com/metastore/metastore/coordinator/internal/ownership"
	"github.com/metastore/metastore/coordinator/internal/schedule"
	"github.com/metastore/metastore/internal/member"
)

// Config is a member's settings, with the defaults filled in.
type Config struct {
	schedule.Timings
	// Agent is as the user gave it. Its ID is the member's name.
	Agent metastore.AgentInfo
	// Nonce is random, and makes the agent's ID, its sessions' IDs and its tokens unique.
	Nonce         string
	ConsumerGroup string
	// Topics are sorted.
	Topics                 []string
	Weight, Cap            int
	Standby, CoPartitioned bool
	// IndexedLeases says that the backend reads one lease, or one agent's, in one small request.
	IndexedLeases bool
}

// AgentID returns the ID that the member registers under.
func (cfg Config) AgentID() string { return cfg.Agent.ID + "-" + cfg.Nonce }

// Member returns what the member announces that follows from its settings alone.
func (cfg Config) Member() member.Member {
	return member.Member{
		ID: cfg.AgentID(), Name: cfg.Agent.ID, ConsumerGroup: cfg.ConsumerGroup, AgentGroup: cfg.Agent.AgentGroup, Address: cfg.Agent.Address,
		Timeout: cfg.MemberTimeout(), SessionTimeout: cfg.SessionTimeout,
		Weight: cfg.Weight, Cap: cfg.Cap, Standby: cfg.Standby, CoPartitioned: cfg.CoPartitioned,
	}
}

// Log is a line for the member's log.
type Log struct {
	Level   slog.Level
	Message string
	Attrs   []slog.Attr
}

// Actions are what the shell is to do after an Advance.
type Actions struct {
	// Changes come first: a lease may be released in the same step that ends its handler's contexts.
	Changes []ownership.Change
	Calls   []Call
	Logs    []Log
	// Wake is when to call Advance again if no event comes before, or zero.
	Wake time.Time
	// Done means that the member has stopped, and Err is then the result of Run.
	Done bool
	Err  error
}

// Machine is one member. It is not safe for concurrent use.
type Machine struct {
	cfg     Config
	tick    schedule.Tick
	out     Actions
	pending []*pendingCall

	beats membership.Heartbeats
	peers membership.Peers
	owned *ownership.Set

	joining  joining
	presence presence
	topics   topics
	survey   survey
	group    channel
	free     channel
	watch    watch
	leases   leases
	stall    stall
	reaping  reaping
	leaving  leaving
}

// New returns a member that has not yet joined.
func New(cfg Config) *Machine {
	return &Machine{
		cfg: cfg, owned: ownership.NewSet(cfg.Timings, cfg.Cap),
		joining: joining{checked: cfg.SessionTimeout == 0},
		topics:  topics{known: map[string]*metastore.Topic{}},
		survey:  survey{requested: true},
		group:   channel{name: member.GroupChannel(cfg.ConsumerGroup)},
		free:    channel{name: member.FreeChannel(cfg.ConsumerGroup)},
	}
}

// Event is something that has happened: a call's reply, or one of those that the functions below make.
type Event func(*Machine)

// Returned is the event of a handler returning, with its error or its panic.
func Returned(run ownership.RunID, fence metastore.Fence, err error, yields bool) Event {
	return func(m *Machine) { m.handlerReturned(run, fence, err, yields) }
}

// Fenced is the event of a run's write being refused.
func Fenced(run ownership.RunID) Event {
	return func(m *Machine) { m.owned.Fenced(m.now(), run) }
}

// Stop is the event of Run's context ending.
func Stop() Event { return func(m *Machine) { m.leave(nil) } }

// SetTopics is the event of the member's topics changing. They are sorted.
func SetTopics(names []string) Event { return func(m *Machine) { m.setTopics(names) } }

// Advance takes the events that have happened, does all that is due, and returns the actions. now
// must never go back.
func (m *Machine) Advance(now time.Time, events ...Event) Actions {
	m.tick = schedule.Tick{Now: now}
	// What has run out is ended before any reply is taken, so that none can revive it.
	m.checkSession()
	m.owned.Expire(&m.tick)
	for _, event := range events {
		event(m)
	}
	// What is sent has a time at which to send it again, which only the next pass asks about.
	for sent := -1; sent < len(m.out.Calls); {
		sent, m.tick.Wake = len(m.out.Calls), time.Time{}
		m.pass()
	}
	out := m.out
	out.Changes, out.Wake, m.out = m.owned.TakeChanges(), m.tick.Wake, Actions{}
	return out
}

// pass has each part do what is due.
func (m *Machine) pass() {
	m.checkSession()
	m.owned.Advance(&m.tick)
	m.advanceStall()
	m.noteOwnership()
	if m.advanceLeaving() {
		return
	}
	m.advanceJoining()
	m.advanceHeartbeats()
	m.advanceLeases()
	m.advanceNotifications()
	if m.leaving.begun {
		return
	}
	m.advanceTopics()
	m.advancePlan()
	m.advanceSurvey()
	m.advanceWatch()
	m.advanceReaping()
}

func (m *Machine) now() time.Time { return m.tick.Now }

// reached reports whether a time has come, and otherwise asks to be woken then.
func (m *Machine) reached(at time.Time) bool { return m.tick.Reached(at) }

func (m *Machine) noteOwnership() {
	if m.owned.Changed {
		m.beats.Change(false)
	}
	if yielded := len(m.owned.Yielded()); m.owned.Replan && yielded+m.presence.yielded > 0 {
		m.presence.yielded = yielded
		m.announce()
	}
	m.survey.requested = m.survey.requested || m.owned.Replan
	m.owned.Changed, m.owned.Replan = false, false
}

func (m *Machine) log(level slog.Level, message string, attrs ...slog.Attr) {
	m.out.Logs = append(m.out.Logs, Log{level, message, attrs})
}

// Status is what a member knows of itself.
type Status struct {
	Joined        bool
	LastHeartbeat time.Time
	Work          []ownership.Work
	Yielded       []ownership.Yield
	Unhonoured    []string
}

// Status reports on the member. Like Holder and Lease, it changes nothing.
func (m *Machine) Status(now time.Time) Status {
	return Status{
		Joined:        m.inGroup(now) && !m.leaving.deregistering,
		LastHeartbeat: m.beats.AckedAt, Work: m.owned.Work(now), Yielded: m.owned.GivenUp(), Unhonoured: m.survey.verdict.Unhonoured,
	}
}

// Holder returns the run that can rely on a key's lease at a time, or 0.
func (m *Machine) Holder(now time.Time, key metastore.LeaseKey) ownership.RunID {
	if m.cfg.SessionTimeout > 0 && !m.inGroup(now) {
		return 0
	}
	return m.owned.Holder(now, key)
}

// Lease returns a run's lease on a key as last renewed, if the run has not finished.
func (m *Machine) Lease(run ownership.RunID, key metastore.LeaseKey) (metastore.PartitionLease, bool) {
	return m.owned.Lease(run, key)
}
