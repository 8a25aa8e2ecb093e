// Package overview works out who owns what, and how far behind each group is.
package overview

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/metastore/metastore"
)

// Topic is a topic and the work on it.
type Topic struct {
	Name       string `json:"name"`
	Partitions int32  `json:"partitions"`
	// Groups has each group with an offset or a lease here, ever. Leadership is the group "", and is
	// listed once it has been leased, or if there is no other.
	Groups []Group `json:"groups"`
}

// Group is a consumer group's work on one topic, or the topic's leadership.
type Group struct {
	Name    string  `json:"group"`
	Owners  []Owner `json:"owners"`
	Unowned []int32 `json:"unowned"`
	// Lag is nil for leadership.
	Lag *int64 `json:"lag,omitempty"`
}

// Owner is an agent and the partitions that it holds.
type Owner struct {
	Agent      string  `json:"agent"`
	Partitions []int32 `json:"partitions"`
}

// Topics reads every topic. agents says whose sessions have run out.
func Topics(ctx context.Context, store *metastore.Store, agents Agents) ([]Topic, error) {
	listed, err := store.ListTopics(ctx)
	topics := []Topic{}
	for _, t := range listed {
		topic, err := ReadTopic(ctx, store, agents, t.Name)
		if err == nil {
			topics = append(topics, topic)
		} else if !errors.Is(err, metastore.ErrNotFound) { // else it was deleted just now
			return nil, err
		}
	}
	return topics, err
}

// ReadTopic reads one topic.
func ReadTopic(ctx context.Context, store *metastore.Store, agents Agents, name string) (Topic, error) {
	leases, err := store.ListPartitionLeases(ctx, metastore.LeaseFilter{Topic: name, IncludeEnded: true})
	if err != nil {
		return Topic{}, err
	}
	offsets, err := store.ListConsumerOffsets(ctx, metastore.OffsetFilter{Topic: name})
	if err != nil {
		return Topic{}, err
	}
	partitions, err := store.ListPartitions(ctx, name) // last, so that it covers all that the others name
	if err != nil {
		return Topic{}, err
	}
	holders, committed := map[string]map[int32]string{}, map[string][]metastore.ConsumerOffset{}
	for _, o := range offsets {
		committed[o.ConsumerGroup], holders[o.ConsumerGroup] = append(committed[o.ConsumerGroup], o), nil
	}
	for _, lease := range leases {
		if holders[lease.ConsumerGroup] == nil {
			holders[lease.ConsumerGroup] = map[int32]string{}
		}
		holders[lease.ConsumerGroup][lease.Partition] = agents.Owner(lease)
	}
	if len(holders) == 0 {
		holders[""] = nil
	}
	topic := Topic{Name: name, Partitions: int32(len(partitions))}
	for _, group := range slices.Sorted(maps.Keys(holders)) {
		g := ownership(group, topic.Partitions, holders[group])
		if group != "" {
			g.Lag = new(lag(partitions, committed[group]))
		}
		topic.Groups = append(topic.Groups, g)
	}
	return topic, nil
}

func ownership(group string, partitions int32, holders map[int32]string) Group {
	held := map[string][]int32{}
	for p := range partitions {
		held[holders[p]] = append(held[holders[p]], p)
	}
	g := Group{Name: group, Owners: []Owner{}, Unowned: append([]int32{}, held[""]...)}
	for _, agent := range slices.Sorted(maps.Keys(held)) {
		if agent != "" {
			g.Owners = append(g.Owners, Owner{agent, held[agent]})
		}
	}
	return g
}
