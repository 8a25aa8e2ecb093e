package races

import (
	"time"

	"github.com/metastore/metastore"
	. "github.com/metastore/metastore/conformance/internal/harness"
)

func leaseContests() (all []Contest) {
	const method, rule = "AcquirePartitionLease", "an acquire is one compare-and-swap, on the topic and the registration that it read"
	leaving := against("alice was deregistered", aliceRecord, deregisters(Alice))
	leaving.afterwards = List(enrols(Alice))
	returning := against("alice was deregistered and registered anew", aliceRecord, deregisters(Alice), enrols(Alice))
	for _, kind := range []struct {
		inCase string
		key    metastore.LeaseKey
		// write shares a record with the lease in some backends.
		write   func(by string, at int64) action
		written scope
	}{{"Leases", Leader, raises, partitionRecords}, {"GroupLeases", Consumer, commits, offsetRecords}} {
		key := kind.key
		free, own, bobs := founded(), founded(acquires(Alice, key, TTL)), founded(acquires(Bob, key, TTL))
		call := acquires(Alice, key, time.Hour)
		bobWins := against("bob acquired", 0, acquires(Bob, key, time.Hour))
		aliceToo := against("alice acquired for longer", 0, acquires(Alice, key, 2*time.Hour).after(soon))
		released := against("the lease was released", 0, getsLease(key), releases(Alice, key))
		family := List(Contest{
			// A grant.
			setup: free, call: call.after(soon),
			rivals: List(bobWins, deletion(), leaving, remake(free), returning, aliceToo,
				against("bob acquired and released", 0, acquires(Bob, key, TTL), releases(Bob, key)),
				against("an unfenced write came", kind.written, kind.write(Nobody, 20))),
			afterLoss: List(released, against("bob took over", 0, acquires(Bob, key, TTL).after(2*time.Hour))),
		}, Contest{
			// A renewal.
			setup: own, call: call.after(soon),
			rivals: List(takeover(key), against("the lease was released", 0, releases(Alice, key)), remake(own),
				leaving, rejoining(key), aliceToo,
				against("alice released and acquired again", 0, releases(Alice, key), acquires(Alice, key, TTL)),
				against("alice wrote", kind.written, kind.write(Alice, 20))),
			afterLoss: List(released),
		}, Contest{
			// A takeover.
			setup: bobs, call: call.after(TTL),
			rivals: List(
				against("bob renewed", 0, acquires(Bob, key, time.Hour).after(soon)),
				against("bob wrote", kind.written, kind.write(Bob, 20)),
				remake(bobs), leaving,
				against("bob acquired again and released", 0, acquires(Bob, key, TTL).after(TTL), releases(Bob, key)),
				against("bob released", 0, releases(Bob, key))),
			afterLoss: List(released),
		}, Contest{
			method: "ReleasePartitionLease", rule: "a release ends the term that it names, and no other",
			setup: own, call: releases(Alice, key).after(soon),
			rivals: List(takeover(key), remake(own), rejoining(key), deletion(), aliceToo,
				against("alice wrote", kind.written, kind.write(Alice, 20))),
			afterLoss: List(takeover(key)),
		})
		for _, c := range family {
			if c.method == "" {
				c.method, c.rule = method, rule
			}
			c.inCase, c.touches = kind.inCase, leaseRecords
			if key == Consumer {
				// A group's lease meets the rivals that matter most, which each list starts with.
				c.rivals, c.afterLoss = c.rivals[:3], nil
			}
			all = append(all, c)
		}
	}
	// The batch renews one key, is granted a second and takes a third over.
	third := metastore.LeaseKey{Topic: Orders, Partition: 1, ConsumerGroup: Billing}
	renewing, taking := founded(acquires(Alice, Leader, TTL)), founded(acquires(Bob, third, TTL))
	batch := Contest{inCase: "LeaseBatches", method: "AcquirePartitionLeases",
		rule: "a batch makes one compare-and-swap on each key", touches: leaseRecords}
	renewal, grant := batch, batch
	renewal.setup, renewal.call = renewing, acquiresBatch(Alice, time.Hour, Leader, LeaderOf(1)).after(soon)
	renewal.rivals = List(takeover(Leader), against("the lease was released", 0, releases(Alice, Leader)),
		remake(renewing), rejoining(Leader))
	renewal.afterLoss = List(against("the lease was released", 0, releases(Alice, Leader)))
	grant.setup, grant.call = taking, acquiresBatch(Alice, time.Hour, Leader, third).after(TTL)
	grant.rivals = List(
		against("bob acquired the free key", 0, acquires(Bob, Leader, time.Hour)),
		against("bob renewed", 0, acquires(Bob, third, time.Hour).after(soon)),
		leaving, deletion(), remake(taking))
	grant.afterLoss = List(against("a lease was released", 0, getsLease(Leader), releases(Alice, Leader)))
	return append(all, renewal, grant)
}
