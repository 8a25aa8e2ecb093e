package races

import (
	"slices"
	"time"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
)

const (
	// soon is a moment at which the setup's leases are live, and stale one at which its agents are not.
	soon, stale = time.Second, metastore.HeartbeatTimeout
	// TrimmedTo is above the first two of a setup's three segments.
	TrimmedTo = 20
	// pastOneTransaction is more items than one transaction holds in most key-value stores.
	pastOneTransaction = 150
)

var contests = withExamples(slices.Concat(
	writeContests(), leaseContests(), agentContests(), topicContests(), readContests(), optionalContests(), logContests(),
	baseEpochContests(), restoredTopicContests(),
))

// founded is a setup that starts with alice, bob and the topic.
func founded(more ...action) []action {
	return slices.Concat(List(enrols(Alice), enrols(Bob), createsTopic(2)), more)
}

func against(text string, touches scope, moves ...action) rival {
	return rival{text: text, moves: moves, touches: touches}
}

// deletion makes the topic again only at the end, where it must be empty.
func deletion() rival {
	r := against("the topic was deleted", 0, deletesTopic())
	r.afterwards = List(createsTopic(2))
	return r
}

// remake repeats a setup, so that every epoch, value and count of writes is the same again.
func remake(setup []action) rival {
	again := Where(setup, func(c action) bool { return c.dependent })
	return against("the topic was deleted and made anew, with the same epochs", topicRecord,
		slices.Concat(List(deletesTopic(), createsTopic(2)), again)...)
}

func takeover(key metastore.LeaseKey, more ...action) rival {
	return against("bob took over", leaseRecords, slices.Concat(List(acquires(Bob, key, time.Hour).after(TTL)), more)...)
}

func rejoining(key metastore.LeaseKey) rival {
	return against("alice was deregistered, registered anew and acquired", aliceRecord|leaseRecords, deregisters(Alice),
		enrols(Alice), acquires(Alice, key, TTL))
}
