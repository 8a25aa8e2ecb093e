// Package coordinator spreads partitions over running instances, on any backend. Each instance
// calls [Coordinator.Run] with a [Handler], which is run once for each partition that it owns.
//
// Instances with the same ConsumerGroup and AgentGroup are one group. Where all name the same topics,
// each has its share to within one, a change moves the fewest partitions that restore that, and a
// settled group changes nothing.
//
// # The protocol
//
// There is no leader. Each member is an agent whose heartbeat says, in coordinator.* keys of its
// Metadata, which topics it wants, which partitions it holds, and its weight and other settings. From
// those records and the stored drains and pins, every member computes the same assignment. It gives up
// what is not its own there, and claims what is. Nobody takes a live lease, so the records are only
// advice: if they are out of date, balance comes late, but no partition gets two owners.
//
// To give a partition up, a member ends the handler's context, keeps renewing until the handler
// returns or DrainTimeout passes, and only then releases. So a last commit lands before the next
// owner starts.
//
// A member that joins, leaves or releases sends a notification, and the others then read the group or
// claim. In a settled group they only wait for one, read their topics, and watch the next member in the
// ring of IDs. They read the whole group now and then, and at every poll whenever it is unsettled, has a
// member of the first release, or has no notifications.
//
// # Leases and sessions
//
// A handler's contexts end an eighth of the TTL before its lease can expire, timed on the monotonic
// clock from when the last successful renewal was sent, whatever the store is doing.
//
// With a SessionTimeout they also end an eighth of that before the member can be expired, timed from
// when its last successful heartbeat was sent. A peer that has watched the heartbeat stand still for the
// timeout deregisters the member, which ends all its leases, on condition that the heartbeat is still
// the same. The peer times that on its own monotonic clock, from the reply that first showed the
// heartbeat, and starts again after any break in its own heartbeats. No two machines' timestamps are
// compared, and an outage of the store expires nobody.
//
// # Only fences exclude
//
// Two handlers of one partition can still overlap: after a process pause, under clock skew of more
// than an eighth of the TTL, after a forced deregistration, or when a handler ignores its context.
// Writes that must not overlap go through [Assignment.Commit] or carry [Assignment.Fence].
package coordinator
