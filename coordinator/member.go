package coordinator

import (
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/metastore/metastore"
)

// What a member says of itself in its agent's Metadata. Members of different releases read each
// other's, so keys may be added but never changed.
const (
	keyPrefix  = "coordinator."
	keyName    = keyPrefix + "name"    // the agent's ID without its suffix
	keyGroup   = keyPrefix + "group"   // the consumer group
	keyTopics  = keyPrefix + "topics"  // the topics wanted, and partitions held: "orders:3,payments:0"
	keySilence = keyPrefix + "silence" // milliseconds without a heartbeat after which it gets no share
	keyBeat    = keyPrefix + "beat"    // counts heartbeats
	keyLeaving = keyPrefix + "leaving" // present while it drains
)

// member is a coordinator, as its agent record shows it.
type member struct {
	metastore.AgentInfo
	held map[string]int // partitions, for each topic that it names
}

func (c *Coordinator) announce(held map[string]int, beat int64, leaving bool) metastore.AgentInfo {
	topics := make([]string, len(c.cfg.Topics))
	for i, topic := range c.cfg.Topics {
		topics[i] = topic + ":" + strconv.Itoa(held[topic])
	}
	agent := c.cfg.Agent
	agent.ID, agent.Metadata = c.id, map[string]string{
		keyName: c.cfg.Agent.ID, keyGroup: c.cfg.ConsumerGroup, keyTopics: strings.Join(topics, ","),
		keySilence: strconv.FormatInt(c.cfg.silence().Milliseconds(), 10), keyBeat: strconv.FormatInt(beat, 10),
	}
	if leaving {
		agent.Metadata[keyLeaving] = "true"
	}
	maps.Copy(agent.Metadata, c.cfg.Agent.Metadata)
	return agent
}

func parseMember(agent metastore.AgentInfo) member {
	m := member{AgentInfo: agent, held: map[string]int{}}
	for entry := range strings.SplitSeq(agent.Metadata[keyTopics], ",") {
		topic, count, _ := strings.Cut(entry, ":")
		if n, err := strconv.ParseUint(count, 10, 20); err == nil {
			m.held[topic] = int(n)
		}
	}
	return m
}

// active reports whether a member is to get a share.
func active(agent metastore.AgentInfo, now time.Time) bool {
	millis, _ := strconv.ParseInt(agent.Metadata[keySilence], 10, 32) // if malformed, 0: silent
	return agent.Metadata[keyLeaving] == "" && now.Sub(agent.LastHeartbeat) < time.Duration(millis)*time.Millisecond
}

// competes reports whether an agent is a coordinator for the same consumer group.
func (c *Coordinator) competes(agent metastore.AgentInfo) bool {
	group, isCoordinator := agent.Metadata[keyGroup]
	return isCoordinator && group == c.cfg.ConsumerGroup
}

// inGroup reports whether an agent shares partitions with this member.
func (c *Coordinator) inGroup(agent metastore.AgentInfo) bool {
	return c.competes(agent) && agent.AgentGroup == c.cfg.Agent.AgentGroup
}

// holdings counts, for each of its topics, the member's assignments, draining or not. c.mu is held.
func (c *Coordinator) holdings() map[string]int {
	held := make(map[string]int, len(c.cfg.Topics))
	for _, topic := range c.cfg.Topics {
		held[topic] = 0
	}
	for key := range c.assigned {
		held[key.Topic]++
	}
	return held
}
