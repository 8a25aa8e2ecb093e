package queues

import . "github.com/metastore/metastore/conformance/internal/harness"

// Cases has a case for each guard that one statement can race past.
var Cases = []Case{
	{Name: "CommitAgainstTakeover", Check: queue(rarely, commitAgainstTakeover)},
	{Name: "WatermarkAgainstTakeover", Check: queue(often, watermarkAgainstTakeover)},
	{Name: "AddSegmentAgainstTakeover", Check: queue(seldom, addSegmentAgainstTakeover)},
	{Name: "AddSegmentsAgainstTakeover", Check: queue(sometimes, addSegmentsAgainstTakeover)},
	{Name: "AppendAgainstTakeover", Check: With(LogKeeper, queue(often, appendAgainstTakeover))},
	{Name: "AppendSegmentsAgainstTakeover", Check: With(LogKeeper, queue(often, flushAgainstTakeover))},
	{Name: "ReplaceAgainstTakeover", Check: With(LogKeeper, queue(often, replaceAgainstTakeover))},
	{Name: "TrimAgainstTakeover", Check: queue(often, trimAgainstTakeover)},

	{Name: "ReleaseAgainstTakeover", Check: queue(often, single.releaseAgainstTakeover)},
	{Name: "RenewalAgainstTakeover", Check: queue(sometimes, single.renewalAgainstTakeover)},
	{Name: "RenewalAgainstRelease", Check: queue(sometimes, single.renewalAgainstRelease)},
	{Name: "RenewalAgainstLongerRenewal", Check: queue(sometimes, single.renewalAgainstLongerRenewal)},
	{Name: "FirstGrantHasOneWinner", Check: queue(rarely, single.firstGrantHasOneWinner)},
	{Name: "TakeoverHasOneWinner", Check: queue(rarely, single.takeoverHasOneWinner)},
	{Name: "GrantAgainstDeregistration", Check: queue(sometimes, single.grantAgainstDeregistration)},
	{Name: "GrantAgainstBaseEpoch", Check: With(EpochRaiser, queue(seldom, single.grantAgainstBaseEpoch))},

	{Name: "BatchReleaseAgainstTakeover", Check: queue(often, batched.releaseAgainstTakeover)},
	{Name: "BatchRenewalAgainstTakeover", Check: queue(sometimes, batched.renewalAgainstTakeover)},
	{Name: "BatchFirstGrantHasOneWinner", Check: queue(rarely, batched.firstGrantHasOneWinner)},
	{Name: "BatchGrantAgainstDeregistration", Check: queue(sometimes, batched.grantAgainstDeregistration)},

	{Name: "FreeAddressHasOneWinner", Check: queue(rarely, freeAddressHasOneWinner)},
	{Name: "StaleAddressHasOneWinner", Check: queue(rarely, staleAddressHasOneWinner)},
	{Name: "SessionSequenceNeverFalls", Check: With(SessionKeeper, queue(often, sequenceNeverFalls))},
	{Name: "ExpireAgentAgainstHeartbeat", Check: With(SessionKeeper, queue(sometimes, expiryAgainstHeartbeat))},

	{Name: "WatermarkNeverFalls", Check: queue(often, watermarkNeverFalls)},
	{Name: "OverlapHasOneWinner", Check: queue(rarely, overlapHasOneWinner)},
	{Name: "AppendHasOneWinner", Check: With(LogKeeper, queue(sometimes, appendHasOneWinner))},
	{Name: "ReplaceHasOneWinner", Check: With(LogKeeper, queue(sometimes, replaceHasOneWinner))},

	{Name: "WritesAgainstDeleteTopic", Check: queue(often, writesAgainstDeleteTopic)},
	{Name: "PartitionCountNeverFalls", Check: With(TopicUpdater, queue(often, partitionCountNeverFalls))},
	{Name: "BaseEpochNeverFalls", Check: With(EpochRaiser, queue(often, baseEpochNeverFalls))},
}

// The rounds that a case plays go by how often a round shows its bug, on the worse of PostgreSQL and MariaDB, and on
// a busy machine. A race shows least often where no ballast can make its writers wait.
const (
	often     = 16  // in one round of 2
	sometimes = 32  // in one of 4
	seldom    = 64  // in one of 8
	rarely    = 128 // in one of 16, or fewer
)

func queue(rounds int64, p plan) func(*Harness) { return func(h *Harness) { p.check(h, rounds) } }
