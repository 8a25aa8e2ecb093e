// Package dynamodb keeps the store in one on-demand DynamoDB table. Importing it registers
// "dynamodb://table?region=eu-west-1"; credentials come from the AWS SDK's usual chain.
//
// # Layout
//
//	metastore_pk        metastore_sk      item
//	format              -                 the format's version
//	topics              name              a topic's record
//	t#name              -                 its header: ID, partition count, base epoch, revision
//	t#name              trash#ID          a deleted topic that is still to be swept
//	p#ID                group, partition  a lease item: the lease, with the offset or the watermark
//	s#ID#partition      EndOffset         a segment
//	agents              ID                an agent's record
//	a#ID                -                 its registration: the incarnation alone
//	addr#address        -                 the address's owner
//	n#channel           -                 the channel's token
//	placement           drain#name        a drain
//	placement           pin#group, ID, …  a pin
//
// Headers and registrations repeat a little of their records, so that the frequent calls read small
// items, and heartbeats never conflict with grants. Every read is strongly consistent, except
// the poll of a channel.
//
// # Why it is correct
//
// A lease item holds a lease and what that lease guards, so a fenced write is one conditional update.
// Segments are written in a transaction with their partition's lease item.
//
// A lease item is created, and a lease granted, only in a transaction that checks the topic's header.
// A grant checks the agent's registration too. Lease items are deleted only after the topic, and a
// deleted topic's header keeps its revision. So no request, however late, repeats an epoch or an ID.
//
// Other writes read the header first. If such a write lands after its topic or agent has gone, it
// changes only what no new call can see, and counts as having come just before the deletion.
//
// A lease item that is missing was either never written, or swept with its topic. Where the
// difference matters, the header is read again afterwards.
//
// DynamoDB applies a transaction one item at a time, and plain reads can see that. So a reader checks
// a topic's record against its header, and an agent's against its registration (pairs.go), and a
// list of segments against the partition's lease item (segment_list.go).
//
// The watermark and the start offset are in the lease item, so an append or a trim needs no further
// item. Every release changes that item only by naming attributes, and so keeps those it does not know.
//
// A session's heartbeat is conditional on the whole metadata that it replaces, so it holds whichever
// release wrote the record last. A pin is written in a transaction that checks its topic's header,
// and shows only while that header has the pin's topic ID.
//
// The SDK's retries are off, and this package repeats requests itself. No write can apply twice: a
// transaction keeps its token, and an update either makes its own condition false for good or changes
// nothing the second time. If a repeat is refused, and the item does not show that the work is done,
// the outcome stays unknown.
//
// Expiry is judged by the process's clock, which is read before the items that it judges.
package dynamodb
