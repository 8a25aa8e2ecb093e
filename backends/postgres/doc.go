// Package postgres is the backend on PostgreSQL, through pgx. Importing it registers
//
//	postgres://user:password@host:5432/db?schema=metastore
//
// and the same with postgresql://. The parameters are schema (default metastore) and migrate
// (default true); pgx's own pass through.
//
// # Why it is correct
//
// The tables are those of the migrations package. Each write is one statement, and keeps no state
// on its connection, so a transaction pooler may stand in front and a frozen client holds no lock.
//
// A fenced write and a grant both lock the lease's row and then see its latest version, so one
// comes wholly before the other. A grant or renewal reads the database's clock only once it has
// its locks, and a lease that may have run out during a later wait is acquired again before the call
// returns. Rows are locked in one order: the agent, leases by key, the partition, then segments or
// offsets. Writes that share a statement take the same locks, but never wait long for one.
//
// CommitOffsetTx holds the lease's row until the caller's transaction ends, in a mode that only a grant
// conflicts with (callertx.go). A batch passes over such a row, and the server ends the transaction if
// it stays idle.
//
// DeleteTopic marks the topic's row, which hides all that belongs to it at once, and then sweeps.
// Whoever next deletes or creates that name finishes a sweep that was cut short.
//
// A pin or a start offset records its topic's ID, and shows only while the topic has it.
//
// A notification is a stored token, and NOTIFY only tells waiting calls to read it again, so a lost push
// costs just the wait. LISTEN is the one state on a connection: it has one to itself, and is not used
// behind a pooler.
package postgres
