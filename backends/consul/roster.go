package consul

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// sharedRefreshWait is how long a call waits for another's refresh of the roster before it makes its own.
const sharedRefreshWait = time.Second

// roster says which agents FindAgents need not read. It is not changed once it is shared.
type roster struct {
	// index is that of the folder of registrations, from before they were listed, or 0 if it is not
	// known. Every registration raises it, so while it stays the same the roster lacks none.
	index   uint64
	entries map[string]rosterEntry // by agent ID
}

type rosterEntry struct {
	incarnation driver.Incarnation
	// metadata has a hash of each key with its value, as first seen. A collision costs only a read.
	metadata []uint64
}

var metadataSeed = maphash.MakeSeed()

func hashMetadata(key, value string) uint64 {
	return maphash.Comparable(metadataSeed, [2]string{key, value})
}

// rosterCache holds a handle's last roster.
type rosterCache struct {
	mu   sync.Mutex
	last roster
	// refreshed is closed at the end of the newest refresh, which is for the index refreshing.
	refreshing uint64
	refreshed  chan struct{}
}

func (b *backend) FindAgents(ctx context.Context, key, value string) ([]metastore.AgentInfo, error) {
	index, err := b.registrationsIndex(ctx)
	if err != nil {
		return nil, err
	}
	current, err := b.roster.at(ctx, index, func(old roster) (roster, error) { return b.readRoster(ctx, old, index) })
	if err != nil {
		return nil, err
	}
	var candidates []string
	wanted := hashMetadata(key, value)
	for id, entry := range current.entries {
		if slices.Contains(entry.metadata, wanted) {
			candidates = append(candidates, id)
		}
	}
	found, err := b.readAgents(ctx, candidates)
	found = slices.DeleteFunc(found, func(a metastore.AgentInfo) bool { return !driver.AgentHas(a, key, value) })
	slices.SortFunc(found, func(a, b metastore.AgentInfo) int { return cmp.Compare(a.ID, b.ID) })
	return found, err
}

func (b *backend) readAgents(ctx context.Context, ids []string) ([]metastore.AgentInfo, error) {
	v, err := b.readNamed(ctx, agents, ids)
	if err != nil {
		return nil, err
	}
	return decodeAll(v, b.all(agents), agentRecord.info)
}

// registrationsIndex lists the folder of registrations from outside, which gives one name and the
// highest index within. It returns 0 if the token may read keys but not list them.
func (b *backend) registrationsIndex(ctx context.Context) (uint64, error) {
	answer, err := b.client.do(ctx, request{
		method: http.MethodGet, path: "/v1/kv/" + strings.TrimSuffix(b.all(registrations), "/"), query: url.Values{"keys": {""}, "separator": {"/"}},
		consistent: true, repeatable: true, alsoAnswer: http.StatusNotFound,
	})
	switch {
	case errors.Is(err, fs.ErrPermission):
		return 0, nil
	case err != nil:
		return 0, err
	case answer.status == http.StatusNotFound: // the folder is empty or hidden, and only a read can tell which
		return 0, nil
	}
	return answer.index()
}

// readRoster lists the registrations, and reads the agents of those that an older roster lacks. An
// agent that has registered again in between is filed under its former incarnation, which the next
// listing will not have.
func (b *backend) readRoster(ctx context.Context, old roster, index uint64) (roster, error) {
	v, err := b.read(ctx, b.all(registrations))
	if err != nil {
		return roster{}, err
	}
	ids, err := decodeAll(v, b.all(registrations), func(id string) string { return id })
	if err != nil {
		return roster{}, err
	}
	next := roster{index, make(map[string]rosterEntry, len(ids))}
	var unknown []string
	for _, id := range ids {
		if entry, ok := old.entries[id]; ok && entry.incarnation == b.incarnation(v, id) {
			next.entries[id] = entry
		} else {
			unknown = append(unknown, id)
		}
	}
	arrivals, err := b.readAgents(ctx, unknown)
	for _, agent := range arrivals {
		entry := rosterEntry{incarnation: b.incarnation(v, agent.ID)}
		for key, value := range agent.Metadata {
			entry.metadata = append(entry.metadata, hashMetadata(key, value))
		}
		next.entries[agent.ID] = entry
	}
	return next, err
}

// at returns the roster for an index. A join wakes all the members on a handle at once, so the calls
// that need the same refresh share it.
func (c *rosterCache) at(ctx context.Context, index uint64, refresh func(old roster) (roster, error)) (roster, error) {
	c.mu.Lock()
	if refreshed := c.refreshed; index != 0 && c.last.index != index && c.refreshing == index {
		c.mu.Unlock()
		select {
		case <-refreshed:
		case <-time.After(sharedRefreshWait):
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	last := c.last
	if index != 0 && last.index == index {
		c.mu.Unlock()
		return last, nil
	}
	done := make(chan struct{})
	defer close(done)
	c.refreshing, c.refreshed = index, done
	c.mu.Unlock()

	next, err := refresh(last)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.last = next
	}
	return next, err
}
