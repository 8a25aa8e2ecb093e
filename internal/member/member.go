// Package member is what a coordinator says of itself in its agent's Metadata. Members of different
// releases read each other's records, so a key may be added but never changed.
package member

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/metastore/metastore"
)

// KeyPrefix starts every key, and KeyGroup holds the consumer group, which marks an agent as a member.
const (
	KeyPrefix = "coordinator."
	KeyGroup  = KeyPrefix + "group"
)

// The keys that every release reads.
const (
	keyName    = KeyPrefix + "name"
	keyTopics  = KeyPrefix + "topics"  // names and counts: "orders:3,payments:0"
	keyTimeout = KeyPrefix + "silence" // in milliseconds
	keyBeat    = KeyPrefix + "beat"
	keyLeaving = KeyPrefix + "leaving" // present if the member is to get no share from the first release
)

// The keys that the first release ignores. All but keyHolds are left out when they are zero.
const (
	keyHolds          = KeyPrefix + "holds" // a set of partitions for each topic, or unknownSets
	keyYields         = KeyPrefix + "yields"
	keySessionTimeout = KeyPrefix + "timeout" // in milliseconds
	keyAddress        = KeyPrefix + "address"
	keyRun            = KeyPrefix + "run"
	keyWeight         = KeyPrefix + "weight"
	keyCap            = KeyPrefix + "cap"
	keyFlags          = KeyPrefix + "flags"
	keyFailing        = KeyPrefix + "failing" // a failureRecord
)

// Member is a coordinator, as its agent record shows it.
type Member struct {
	// ID is the agent's, and Name the same without its suffix.
	ID, Name                  string
	ConsumerGroup, AgentGroup string
	// Address is where the member can be reached. If SharesAddress is set, another coordinator of the
	// same process has it as its agent's Address, and this one keeps it in its Metadata.
	Address       string
	SharesAddress bool
	// Topics are sorted by name.
	Topics []Topic
	// Failing are the partitions whose handlers keep failing, by topic and number. They are there to be
	// shown, and no member acts on them.
	Failing []Failure
	// Timeout is how long the member may go without a heartbeat and keep its share.
	Timeout time.Duration
	// SessionTimeout is how long it may do so before a peer expires it, or 0 if none may.
	SessionTimeout time.Duration
	// Beat counts its heartbeats.
	Beat int64
	// Run is at least that of every member of the same name that this one has seen. A member whose
	// Run is below a namesake's has not been heard from since that one started.
	Run int

	Weight, Cap            int
	Standby, CoPartitioned bool
	// Leaving means that it is stopping.
	Leaving bool
	// Aside means that it cannot share as the first release does, and stays out while that is present.
	Aside bool
	// Stalled means that it cannot take more partitions at the moment.
	Stalled bool
	// Unheard means that it cannot send notifications, so that the others must poll for its changes.
	Unheard bool
	// Unanswered means that it has had no timely reply to a heartbeat, and so runs nothing.
	Unanswered bool
	// Unordered means that it cannot read drains and pins, and Drained that it has read its own drain.
	Unordered, Drained bool
	// FirstRelease marks a member that knows only the first release's keys.
	FirstRelease bool
	// CountsOnly means that its Topics have no Holds: it is of the first release, or they did not fit.
	CountsOnly bool
}

// Topic is a topic that a member names.
type Topic struct {
	Name string
	// Count is how many of its leases the member has, including those that it is handing over.
	Count int
	// Holds are the partitions that it works on or is about to resume, and Yields those that it will
	// not have for now. Both ascend.
	Holds, Yields []int32
}

// Names reports whether the member names a topic.
func (m Member) Names(topic string) bool {
	_, found := findTopic(m.Topics, topic)
	return found
}

// Yielded counts the partitions that the member will not have for now.
func (m Member) Yielded() (count int) {
	for _, t := range m.Topics {
		count += len(t.Yields)
	}
	return count
}

// GivenUp counts those of its yielded partitions that the member no longer holds.
func (m Member) GivenUp() (count int) {
	for _, t := range m.Topics {
		for _, n := range t.Yields {
			if _, held := slices.BinarySearch(t.Holds, n); !held {
				count++
			}
		}
	}
	return count
}

func findTopic(topics []Topic, name string) (int, bool) {
	return slices.BinarySearchFunc(topics, name, func(t Topic, name string) int { return cmp.Compare(t.Name, name) })
}

// SharesTopicWith reports whether two members name a topic in common, and returns the first.
func (m Member) SharesTopicWith(other Member) (topic string, shares bool) {
	for _, t := range m.Topics {
		if other.Names(t.Name) {
			return t.Name, true
		}
	}
	return "", false
}

// SessionOver reports whether the member has a session that has run out, going by the store's clock.
// That is good enough for showing and routing. Expiring a member takes more.
func (m Member) SessionOver(lastHeartbeat, now time.Time) bool {
	return m.SessionTimeout > 0 && now.Sub(lastHeartbeat) >= m.SessionTimeout
}

type flag struct {
	name  string
	value *bool
}

func (m *Member) flags() []flag {
	return []flag{
		{"standby", &m.Standby}, {"copartitioned", &m.CoPartitioned}, {"aside", &m.Aside}, {"stalled", &m.Stalled},
		{"unheard", &m.Unheard}, {"unanswered", &m.Unanswered}, {"unordered", &m.Unordered}, {"drained", &m.Drained},
	}
}

// Parse reads an agent's record, and reports whether it is a coordinator's. A malformed value counts
// as zero.
func Parse(agent metastore.AgentInfo) (m Member, ok bool) {
	data := agent.Metadata
	group, ok := data[KeyGroup]
	if !ok {
		return Member{}, false
	}
	number := func(key string) int {
		n, _ := strconv.ParseUint(data[key], 10, 31)
		return int(n)
	}
	m = Member{
		ID: agent.ID, Name: data[keyName], ConsumerGroup: group, AgentGroup: agent.AgentGroup,
		Address: cmp.Or(agent.Address, data[keyAddress]), SharesAddress: data[keyAddress] != "",
		Timeout: time.Duration(number(keyTimeout)) * time.Millisecond,
		Run:     number(keyRun), Weight: min(number(keyWeight), MaxWeight), Cap: number(keyCap),
	}
	m.Beat, _ = strconv.ParseInt(data[keyBeat], 10, 64)
	if _, inSession := metastore.SessionIn(data); inSession {
		m.SessionTimeout = time.Duration(number(keySessionTimeout)) * time.Millisecond
	}
	set := strings.Split(data[keyFlags], ",")
	for _, f := range m.flags() {
		*f.value = slices.Contains(set, f.name)
	}
	m.Leaving = data[keyLeaving] != "" && !m.Aside
	holds, current := data[keyHolds]
	m.FirstRelease, m.CountsOnly = !current, !current || holds == unknownSets
	yields := data[keyYields]
	for entry := range strings.SplitSeq(data[keyTopics], ",") {
		name, digits, _ := strings.Cut(entry, ":")
		t := Topic{Name: name}
		t.Holds, holds = cutSet(holds)
		t.Yields, yields = cutSet(yields)
		if count, err := strconv.ParseUint(digits, 10, 20); err == nil && (len(m.Topics) == 0 || m.Topics[len(m.Topics)-1].Name < name) {
			t.Count = int(count)
			m.Topics = append(m.Topics, t)
		}
	}
	m.Failing = parseFailures(m.Topics, data[keyFailing])
	return m, true
}

// MaxWeight keeps the arithmetic of shares within 64 bits.
const MaxWeight = 1_000_000

// Record returns the agent that announces a member, on top of what the user configured. A zero
// session is left out, and so are failures and sets of partitions that would not fit.
func (m Member) Record(configured metastore.AgentInfo, session metastore.Session) metastore.AgentInfo {
	topics, holds, yields := make([]string, len(m.Topics)), make([][]int32, len(m.Topics)), make([][]int32, len(m.Topics))
	for i, t := range m.Topics {
		topics[i], holds[i], yields[i] = t.Name+":"+strconv.Itoa(t.Count), t.Holds, t.Yields
	}
	data := map[string]string{
		keyName: m.Name, KeyGroup: m.ConsumerGroup, keyTopics: strings.Join(topics, ","), keyHolds: joinSets(holds),
		keyTimeout: strconv.FormatInt(m.Timeout.Milliseconds(), 10), keyBeat: strconv.FormatInt(m.Beat, 10),
	}
	optional := func(key, value string) {
		if value != "" && value != "0" {
			data[key] = value
		}
	}
	agent := configured
	agent.ID, agent.Metadata = m.ID, data
	if m.SharesAddress {
		agent.Address, data[keyAddress] = "", m.Address
	}
	if session.ID != "" {
		data[metastore.SessionKey] = session.String()
		optional(keySessionTimeout, strconv.FormatInt(m.SessionTimeout.Milliseconds(), 10))
	}
	if m.Leaving || m.Aside {
		data[keyLeaving] = "true"
	}
	m.Aside = m.Aside && !m.Leaving
	var set []string
	for _, f := range m.flags() {
		if *f.value {
			set = append(set, f.name)
		}
	}
	optional(keyFlags, strings.Join(set, ","))
	optional(keyYields, joinSets(yields))
	optional(keyRun, strconv.Itoa(m.Run))
	optional(keyWeight, strconv.Itoa(m.Weight))
	optional(keyCap, strconv.Itoa(m.Cap))
	optional(keyFailing, joinFailures(m.Topics, m.Failing))
	maps.Copy(data, configured.Metadata)
	if data[keyFailing] != "" && metastore.Validate(agent) != nil {
		delete(data, keyFailing)
	}
	if metastore.Validate(agent) != nil {
		data[keyHolds] = unknownSets
		if metastore.Validate(agent) != nil {
			delete(data, keyYields)
		}
	}
	return agent
}

// GroupChannel is where a consumer group's members are told that one of them, or an order, has changed.
func GroupChannel(consumerGroup string) string { return "coordinator/group/" + consumerGroup }

// RenewPrefix starts a token on the GroupChannel that asks members to renew their leases at once, which
// is how they find out that some have been taken from them.
const RenewPrefix = "renew:"

// FreeChannel is where members that wait for a consumer group's leases are told of a release.
func FreeChannel(consumerGroup string) string { return "coordinator/free/" + consumerGroup }
