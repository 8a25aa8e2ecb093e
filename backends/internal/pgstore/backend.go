// Package pgstore is what the PostgreSQL and CockroachDB backends share: the DSN, the flow of each
// write, and the statements that are the same on both. A Dialect holds the rest.
//
// Every write is one statement in its own transaction, and carries all its conditions. So a client
// never holds a lock that others must wait for while the server waits for it, and a frozen client
// blocks nobody. A statement whose conditions fail changes nothing; a read then finds the refusal
// to give, or finds none, and the statement is tried again.
package pgstore

import (
	"sync"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

// Backend implements metastore.MetadataStore on a pool.
type Backend struct {
	sqlstore.Reader
	*Connections
	dialect  Dialect
	expanded sync.Map // statement text, to the same with its placeholders filled

	commit, raise, release frequent
	trim                   guarded
}

// New returns a backend that closes conns when it is closed. It does not connect.
func New(conns *Connections, dialect Dialect, opts metastore.Options) *Backend {
	b := &Backend{Connections: conns, dialect: dialect}
	b.Query = b.runRead
	b.trim = trimStep(dialect.DeleteSegments)
	b.commit = b.newFrequent(commitOffset, dialect.Grouped.Commit)
	b.raise = b.newFrequent(raiseWatermark, dialect.Grouped.Raise)
	b.release = b.newFrequent(releaseLease, dialect.Grouped.Release)
	if opts.Now != nil {
		b.Now = driver.Clock(opts.Now)
	}
	return b
}
