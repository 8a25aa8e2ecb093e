// Package sqlite is the backend on a SQLite file, through modernc.org/sqlite, without cgo.
// Importing it registers these DSNs:
//
//	sqlite:meta.db    sqlite://meta.db    sqlite:///var/lib/meta.db    sqlite::memory:
//
// The path is taken as written, up to the first "?". The parameters are migrate (default true),
// synchronous (full, the default, extra or normal) and busy_timeout (default 30s).
//
// # Why it is correct
//
// The tables are those of the migrations package. Every write takes the file's one write lock
// first, and only then reads the clock and the rows it decides by. So a check and its write are
// atomic across all processes, and no transaction has to upgrade a read lock. Reads are single
// statements, which in WAL mode neither wait for a writer nor hold one up. Concurrent writes run
// one after another inside a shared transaction, and none is answered before it commits,
// nor before a check that the files are still the ones that were opened (files.go).
//
// Coordination waits for no backlog of data. It has its own lane in the write queue, transactions
// are bounded in time (write.go), and reads wait at a gate that leaves a connection free (read.go).
//
// DeleteTopic marks the topic's row, which hides all that belongs to it at once, and then sweeps
// the rest in short transactions so that renewals are not held up. Whoever next deletes or creates
// that name finishes a sweep that was cut short.
//
// Notifications, drains, pins and start offsets are in the additions' tables. The handle does not remember
// whether those exist: each statement finds out, so it uses them as soon as anybody has made them.
// A call that waits for a notification holds no connection; one goroutine polls for all (notifications.go).
package sqlite
