// Package coordinator spreads partitions over running instances, on any backend. Each instance
// calls [Coordinator.Run] with a [Handler], which is run once for each partition that it owns.
//
// Instances with the same ConsumerGroup and AgentGroup are one group. Where all name the same
// topics their shares differ by at most one, a join or leave moves the fewest partitions that
// restore that, and a settled group changes nothing.
//
// # The protocol
//
// There is no leader. Each member is an agent whose heartbeat says, in coordinator.* keys of its
// Metadata, which topics it wants and how many partitions of each it holds. From that list every
// member computes the same shares. One that holds too many gives some up; one that holds too few
// lists the leases and claims free ones. Nobody takes a live lease, so the counts are only advice:
// if they are stale, balance comes late, but no partition gets two owners.
//
// To give a partition up, a member ends the handler's context, keeps renewing until the handler
// returns or DrainTimeout passes, and only then releases. So a last commit lands before the next
// owner starts.
//
// Heartbeats, renewals and polls run apart, so that none can hold up another. A handler's contexts
// end an eighth of the TTL before its lease can expire, timed on the monotonic clock from when the
// last successful renewal was sent, whatever the store is doing.
//
// # Only fences exclude
//
// Two handlers of one partition can still overlap: after a process pause, under clock skew of more
// than an eighth of the TTL, after a forced deregistration, or when a handler ignores its context.
// Writes that must not overlap go through [Assignment.Commit] or carry [Assignment.Fence].
package coordinator
