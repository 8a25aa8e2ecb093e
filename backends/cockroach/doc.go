// Package cockroach is the backend on CockroachDB, through pgx. Importing it registers
//
//	cockroachdb://user@host:26257/db?sslmode=disable
//
// and the same with cockroach://. The one parameter of its own is migrate (default true); pgx's
// pass through.
//
// # Why it is correct
//
// The tables are those of the migrations package, in the DSN's database. Each write is one
// statement that carries its conditions, run at SERIALIZABLE, so it needs no row locks: a write
// whose fence was overtaken cannot commit. The server restarts most such statements itself, and
// cockroach-go's retry loop repeats the rest. A connection with a lower default level is refused.
//
// A statement's clock is read as it begins, so a lease can run out while its statement waits. Such a
// lease is acquired again before the call returns.
//
// Concurrent writes that share a statement keep a transaction open, from its answer to their
// COMMIT. That has low priority, so any other pushes it aside, and a frozen client blocks nobody.
// CommitOffsetTx writes the lease's row in the caller's transaction. The statements on leases have
// high priority, and so pass that transaction or abort it (callertx.go).
//
// DeleteTopic marks the topic's row, which hides all that belongs to it at once, and then sweeps in
// short steps. Whoever next deletes or creates that name finishes a sweep that was cut short.
//
// ReplaceSegments is two statements, because current versions let one change a table only once. They
// are sent together with their BEGIN and COMMIT, so the server does not wait for the client between them.
//
// A pin or a start offset records its topic's ID, and shows only while the topic has it. A notification
// is a stored token. The server cannot push, so a wait reads once and sleeps, unless its own handle
// notifies.
package cockroach
