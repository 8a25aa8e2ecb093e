package coordinator

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/metastore/metastore"
)

// poller is the state of the one goroutine that reads the group and starts or stops handlers.
type poller struct {
	*Coordinator
	registered       time.Time // the StartedAt of this registration, which a deregistration changes
	audited, reaped  time.Time
	warnedOfRivalsAt time.Time
	arrivals         arrivals
}

// view is what one poll saw.
type view struct {
	members []member // active, by ID
	self    int      // in members
	topics  map[string]metastore.Topic
}

func (c *Coordinator) pollLoop(ctx context.Context) {
	p := poller{Coordinator: c, audited: time.Now()}
	// A hung read is given up on, but each in a row gets longer, so that a slow store still answers.
	shortest := max(2*c.cfg.PollInterval, c.cfg.silence()/4)
	for timeout, wait := shortest, c.cfg.PollInterval; sleep(ctx, wait, c.wakePoll); {
		began := time.Now()
		err := p.poll(ctx, timeout)
		if errors.Is(err, context.DeadlineExceeded) {
			timeout = min(2*timeout, max(shortest, time.Minute))
		} else {
			timeout = shortest
		}
		if err != nil {
			c.report("polling", err)
		}
		if wait = c.cfg.PollInterval - time.Since(began); err == nil && p.arrivals.waiting {
			wait = c.cfg.glance()
		}
	}
}

func (p *poller) poll(ctx context.Context, timeout time.Duration) error {
	p.mu.Lock()
	joined := p.joined
	p.mu.Unlock()
	if !joined {
		return nil
	}
	reading, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	agents, err := p.store.ListAgents(reading, metastore.AgentFilter{IncludeStale: true})
	if err != nil {
		return err
	}
	now, registered := p.findSelf(agents)
	if !registered {
		return nil
	}
	v := p.activeMembers(agents, now)
	if p.arrivals.note(len(v.members), p.cfg.PollInterval); p.arrivals.waiting {
		return nil
	}
	if v.topics, err = p.readTopics(reading, v.members); err != nil {
		return err
	}
	p.warnOfRivals(agents, now)
	if short := p.shed(v); short {
		if err := p.fill(ctx, reading, v); err != nil {
			return err
		}
	}
	tidying, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return errors.Join(p.audit(tidying), p.reap(tidying, agents, now))
}

// findSelf checks that the member is still registered, and estimates the store's clock from its own
// last heartbeat. The estimate is never ahead, so nobody is taken for silent too early.
func (p *poller) findSelf(agents []metastore.AgentInfo) (now time.Time, registered bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	at := slices.IndexFunc(agents, func(a metastore.AgentInfo) bool { return a.ID == p.id })
	if at < 0 || !p.registered.IsZero() && !p.registered.Equal(agents[at].StartedAt) {
		p.log.Warn("deregistered by someone else; joining again")
		for _, a := range p.assigned {
			a.unhold(ErrLeaseLost)
		}
		p.registered, p.joined = time.Time{}, false
		p.wakeBeat.raise()
		return now, false
	}
	self := agents[at]
	p.registered, now = self.StartedAt, self.LastHeartbeat
	if self.Metadata[keyBeat] == strconv.FormatInt(p.lastBeat.number, 10) {
		now = now.Add(time.Since(p.lastBeat.acked))
	}
	if !maps.Equal(parseMember(self).held, p.holdings()) { // a late heartbeat may have overwritten a newer one
		p.wakeBeat.raise()
	}
	return now, true
}

func (p *poller) activeMembers(agents []metastore.AgentInfo, now time.Time) (v view) {
	for _, agent := range agents {
		if agent.ID == p.id {
			v.self = len(v.members)
		} else if !p.inGroup(agent) || !active(agent, now) {
			continue
		}
		v.members = append(v.members, parseMember(agent))
	}
	return v
}

// fewTopics is how many are read one by one; past it, one list is cheaper.
const fewTopics = 8

// readTopics returns those that exist of the topics that any member names.
func (p *poller) readTopics(ctx context.Context, members []member) (map[string]metastore.Topic, error) {
	named := map[string]int{}
	for _, m := range members {
		maps.Copy(named, m.held)
	}
	topics := map[string]metastore.Topic{}
	if len(named) > fewTopics {
		all, err := p.store.ListTopics(ctx)
		for _, topic := range all {
			if _, ok := named[topic.Name]; ok {
				topics[topic.Name] = topic
			}
		}
		return topics, err
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		topic, err := p.store.GetTopic(ctx, name)
		if err == nil {
			topics[name] = topic
		} else if !errors.Is(err, metastore.ErrNotFound) && !errors.Is(err, metastore.ErrInvalid) {
			return nil, err
		}
	}
	return topics, nil
}

// ownPools balances the view, and yields the pools that this member is in, with its place in each.
func (v view) ownPools() iter.Seq2[*pool, int] {
	sizes := make(map[string]int, len(v.topics))
	for name, topic := range v.topics {
		sizes[name] = int(topic.PartitionCount)
	}
	return func(yield func(*pool, int) bool) {
		for _, pool := range balance(v.members, sizes) {
			if i := slices.Index(pool.members, v.self); i >= 0 && !yield(pool, i) {
				return
			}
		}
	}
}
