// Package consul is a backend on Consul's key-value store. Importing it registers
//
//	consul://host:8500/prefix?dc=dc1&tls=true
//
// and [New] takes a client that the service already has. Expiry is judged by the process's clock.
//
// # Layout
//
// Every key is under the prefix, holds JSON and ends in ".json", so that no key is the start of
// another and get-tree can read one that may be missing. In a name, any byte but a letter, a digit
// or "-" is written "_XX". SCOPE is "leader" or "group-NAME".
//
//	format                      the format's version
//	deletions                   changed by every DeleteTopic
//	topics/TOPIC                the topic
//	shapes/TOPIC                its header: the ID, partition count and base epoch
//	watermarks/TOPIC/P          absent means 0
//	segments/TOPIC/P/END        a segment, under its EndOffset
//	pages/TOPIC/P/{index,tail,END}  the EndOffsets, in sorted pages
//	pages/TOPIC/P/start         the start offset; absent means 0
//	offsets/TOPIC/SCOPE/P       a committed offset
//	leases/TOPIC/SCOPE/P        the newest term, locked by its holder's session
//	agents/AGENT                the agent and its last heartbeat
//	registrations/AGENT         locked by the agent's session; heartbeats leave it alone
//	addresses/ADDRESS           the ID of the agent that has it
//	channels/CHANNEL            the last token
//	drains/NAME                 a drain
//	pins/SCOPE/TOPIC/P          a pin, with its topic's ID
//	pinned/TOPIC/SCOPE          shows DeleteTopic where the topic has had pins
//
// # Why it is correct
//
// A call reads the clock, reads its keys in one consistent transaction, decides, and writes in a
// second transaction that checks the index of each key it relied on. A failed check changed
// nothing and means "read again". So a write takes effect at its Raft entry, and a refusal at its
// read. A write whose reply is lost is never sent again. A handle may decide from the entries it
// last saw and skip the read, but only to write: the checks then vouch for them.
//
// Every write under a topic checks its header, and DeleteTopic removes that with all the rest in one
// transaction, so nothing outlives a topic. Until then lease keys are never deleted and each grant
// checks the last, so no epoch repeats, however late a request arrives. A fenced write checks the
// lease key. CreateTopic checks "deletions", so a late copy cannot bring a deleted ID back.
//
// A lease's value decides who holds it, and its lock only shows that to Consul's tools. Consul ends
// a session late by up to its TTL, or early when its node leaves; either merely unlocks keys. The
// next heartbeat or acquire makes a new session, and each renewal locks its key again. For the
// same reason a session is safely destroyed whenever its fate is in doubt.
//
// An agent's incarnation is the CreateIndex of its registration, which Consul never repeats, so
// deleting that key ends all the agent's leases for good.
//
// Fenced writes check a lease key but never write it, so no number of them can make a renewal's
// compare-and-swap fail.
//
// Pins are the exception to one transaction: a topic may have them in any number of scopes, so they
// are removed after it. A pin whose topic ID is not the header's is never shown.
//
// FindAgents skips the agents that a handle knows not to match (see roster), and waiters share
// blocking queries (see notifier).
//
// Consul lists by prefix only, so each partition has a two-level index of its segments, changed in
// the transaction that changes them. See page. A replace joins the pages that it leaves less than half
// full, so it never touches more than three, and fits in one transaction. A list reads one page at a
// time, and drops what it has found if the next page shows that to have been merged or trimmed.
//
// # Connections
//
// Requests go through package httpconn, which gives coordination lanes of its own and replaces
// connections that have gone silent.
package consul
