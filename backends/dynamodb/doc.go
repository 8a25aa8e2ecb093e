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
//
// Heads and registrations repeat a little of their records, so that the frequent calls read small
// items, and heartbeats never collide with grants. Every read is strongly consistent.
//
// # Why it is correct
//
// A lease item holds a lease and what that lease guards, so a fenced write is one conditional update.
// Segments are written in a transaction with their partition's lease item.
//
// A lease item is created, and a lease granted, only in a transaction that checks the topic's header; a
// grant checks the agent's registration too. Slots are deleted only after the header has gone, and a
// deleted header leaves its revision behind. So no request, however late, repeats an epoch or an ID.
//
// Other writes read the header first. One that lands after the topic or its agent has gone began
// before that, changes only what no new call can see, and counts as having come just before.
//
// A lease item that is missing was either never written or swept. Where the difference matters, the header
// is read again afterwards.
//
// The SDK's retries are off. A write whose reply is lost is sent again only if applying it makes
// its own condition false for good, and if the repeat is refused the outcome stays unknown.
//
// Expiry is judged by the process's clock, read before the items that it judges.
package dynamodb
