package core

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator/internal/ownership"
)

// topics follows the topics that any member names, by reading them at each poll.
type topics struct {
	// wanted are sorted. known has each that has been read, as nil if it does not exist.
	wanted []string
	known  map[string]*metastore.Topic
	// version rises with each change to known, or to the member's own topics.
	version int
	// stored is how many topics the store had when they were last listed.
	stored int
	reads  int
	began  time.Time
	failed bool
}

// listIsCheaper reports whether one list of every topic costs less than a read for each of so many.
func (t *topics) listIsCheaper(count int) bool { return count > 8 && t.stored <= 16*count }

func (t *topics) complete() bool {
	return !slices.ContainsFunc(t.wanted, func(name string) bool { _, read := t.known[name]; return !read })
}

func (t *topics) existing() (existing []metastore.Topic) {
	for _, name := range t.wanted {
		if topic := t.known[name]; topic != nil {
			existing = append(existing, *topic)
		}
	}
	return existing
}

func (m *Machine) setTopics(names []string) {
	if slices.Equal(names, m.cfg.Topics) {
		return
	}
	m.cfg.Topics, m.survey.requested = names, true
	m.topics.version++
	m.owned.Drop(m.now(), ownership.Rebalanced, func(f metastore.Fence) bool { return !slices.Contains(names, f.Topic) })
	m.announce()
}

// wantTopics brings the list of wanted topics up to date with the members.
func (m *Machine) wantTopics() {
	t, named := &m.topics, map[string]bool{}
	for _, name := range m.cfg.Topics {
		named[name] = true
	}
	for _, other := range m.others() {
		for _, topic := range other.Topics {
			named[topic.Name] = true
		}
	}
	t.wanted = slices.Sorted(maps.Keys(named))
	maps.DeleteFunc(t.known, func(name string, _ *metastore.Topic) bool { return !named[name] })
}

func (m *Machine) advanceTopics() {
	t, s := &m.topics, &m.survey
	if s.busy && !s.planning && (s.reads == 0 || t.wanted == nil) {
		m.wantTopics()
	}
	if t.reads > 0 || t.wanted == nil {
		return
	}
	if needed := s.busy && !s.failed && !t.complete(); !needed && !m.reached(t.began.Add(m.cfg.PollInterval)) {
		return
	}
	t.began, t.failed = m.now(), false
	done := func(err error) (succeeded bool) {
		t.reads--
		s.patience.Note(m.now().Sub(t.began))
		if err != nil && s.busy && !t.complete() {
			m.failSurvey(err)
		} else if err != nil && !t.failed {
			m.warn("reading the topics", err)
		}
		t.failed = t.failed || err != nil
		return err == nil
	}
	if wanted := t.wanted; t.listIsCheaper(len(wanted)) {
		t.reads++
		query(m, "ListTopics", m.readTimeout(), func(ctx context.Context, store *metastore.Store) ([]metastore.Topic, error) {
			return store.ListTopics(ctx)
		}, func(all []metastore.Topic, err error) {
			if !done(err) {
				return
			}
			byName := make(map[string]*metastore.Topic, len(all))
			for i := range all {
				byName[all[i].Name] = &all[i]
			}
			for _, name := range wanted {
				m.topicRead(name, byName[name])
			}
			t.stored = len(all)
		})
		return
	}
	for _, name := range t.wanted {
		t.reads++
		query(m, "GetTopic", m.readTimeout(), func(ctx context.Context, store *metastore.Store) (*metastore.Topic, error) {
			topic, err := store.GetTopic(ctx, name)
			if errors.Is(err, metastore.ErrNotFound) || errors.Is(err, metastore.ErrInvalid) { // a peer's record may hold any name
				return nil, nil
			}
			return &topic, err
		}, func(topic *metastore.Topic, err error) {
			if done(err) {
				m.topicRead(name, topic)
			}
		})
	}
}

// topicRead takes a topic as it is now, or nil if it does not exist.
func (m *Machine) topicRead(name string, topic *metastore.Topic) {
	t := &m.topics
	var now, before metastore.Topic
	if topic != nil {
		now = metastore.Topic{Name: name, ID: topic.ID, PartitionCount: topic.PartitionCount}
		topic = &now
	}
	last, read := t.known[name]
	if t.known[name] = topic; last != nil {
		before = *last
	}
	if !read || now.ID == before.ID && now.PartitionCount == before.PartitionCount {
		return
	}
	t.version++
	m.survey.requested = true
	if before.ID != "" && now.ID != before.ID {
		m.owned.Drop(m.now(), ownership.LeaseLost, func(f metastore.Fence) bool { return f.TopicID == before.ID })
		m.owned.ForgetTopic(before.ID)
	}
}
