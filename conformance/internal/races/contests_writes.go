package races

import (
	"slices"
	"time"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
)

// writeContests are the writes that take a fence, each with one and without.
func writeContests() (all []Contest) {
	for _, w := range []struct {
		inCase, method string
		key            metastore.LeaseKey
		touches        scope
		// earlier are writes of the kind before the race, and clashes those that a rival makes.
		earlier func(by string) []action
		write   func(by string) action
		clashes func(by string) []action
	}{
		{"Watermarks", "UpdateHighWatermark", Leader, partitionRecords,
			func(by string) []action { return List(raises(by, 10)) },
			func(by string) action { return raises(by, 20) },
			func(by string) []action { return List(raises(by, 30), raises(by, 15)) }},
		{"Segments", "AddSegment", Leader, segmentRecords,
			func(by string) []action { return List(adds(by, 0, 9)) },
			func(by string) action { return adds(by, 20, 29) },
			func(by string) []action {
				return List(trims(by, 30), adds(by, 25, 34), adds(by, 15, 24), adds(by, 20, 29), adds(by, 10, 19))
			}},
		{"Segments", "DeleteSegmentsBefore", Leader, segmentRecords,
			func(by string) []action { return List(adds(by, 0, 9), adds(by, 10, 19)) },
			func(by string) action { return trims(by, TrimmedTo) },
			func(by string) []action { return List(trims(by, 10), adds(by, 20, 29)) }},
		{"Offsets", "CommitOffset", Consumer, offsetRecords,
			func(by string) []action { return List(commits(by, 10)) },
			func(by string) action { return commits(by, 20) },
			func(by string) []action { return List(commits(by, 30), commits(by, 10), deletesGroup()) }},
	} {
		clashing := func(by string) (rivals []rival) {
			for _, c := range w.clashes(by) {
				rivals = append(rivals, against(c.text, 0, c))
			}
			return rivals
		}
		fenced := founded(slices.Concat(List(acquires(Alice, w.key, TTL)), w.earlier(Alice))...)
		// A write that is the first of its kind on a partition may take another path.
		first := fenced[:len(fenced)-len(w.earlier(Alice))]
		unfenced := founded(w.earlier(Nobody)...)
		const rule = " checks its fence atomically with its write"
		all = append(all, Contest{
			inCase: w.inCase, method: w.method, rule: w.method + rule, setup: fenced, call: w.write(Alice).after(soon),
			touches: w.touches,
			rivals: List(
				takeover(w.key), remake(fenced), clashing(Alice)[0],
				against("alice released and acquired again", leaseRecords, releases(Alice, w.key),
					acquires(Alice, w.key, TTL)),
				against("alice renewed and released, which leaves her fence good", leaseRecords,
					acquires(Alice, w.key, time.Hour), releases(Alice, w.key)),
				rejoining(w.key),
			),
			afterLoss: List(clashing(Alice)[0], takeover(w.key)),
		}, Contest{
			inCase: w.inCase, method: w.method, rule: w.method + " is atomic", setup: unfenced,
			call: w.write(Nobody).after(soon), touches: w.touches,
			rivals: append(clashing(Nobody), deletion(), remake(unfenced),
				against("bob was granted the lease", leaseRecords, acquires(Bob, w.key, TTL))),
			afterLoss: clashing(Nobody)[:1],
		})
		if w.method != "DeleteSegmentsBefore" {
			all = append(all, Contest{
				inCase: w.inCase, method: w.method, rule: w.method + rule, setup: first,
				call: w.write(Alice).after(soon), touches: w.touches,
				rivals: List(takeover(w.key), deletion(), remake(first), clashing(Alice)[min(1, len(w.clashes(Alice))-2)]),
			})
		}
	}
	return append(all, Contest{
		inCase: "Offsets", method: "DeleteConsumerGroup",
		rule:  "deleting a group removes its offsets, and leaves its leases",
		setup: founded(acquires(Alice, Consumer, TTL), commits(Alice, 10)), call: deletesGroup(),
		touches: offsetRecords, cascades: true, scans: true,
		rivals: List(against("alice committed", leaseRecords, commits(Alice, 20)), takeover(Consumer), deletion()),
	}, Contest{
		// A group of one offset goes at one moment, so the rival can see that the call has applied.
		inCase: "Offsets", method: "DeleteConsumerGroup",
		setup: List(createsTopic(2), commits(Nobody, 10)), call: deletesGroup(), touches: offsetRecords, scans: true,
		afterLoss: List(against("another offset was committed", 0, commits(Nobody, 20))),
	})
}
