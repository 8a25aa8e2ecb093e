package sqlite

import (
	"errors"
	"fmt"

	driver "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/retry"
	"github.com/metastore/metastore/backends/internal/rules"
)

// translate turns a driver's error into the contract's. The contract's own pass through.
func translate(err error) error {
	if err == nil || rules.IsVerdict(err) {
		return err
	}
	failure, ok := errors.AsType[*driver.Error](err)
	if !ok {
		return rules.Unavailable(err)
	}
	switch failure.Code() & 0xff {
	case sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL:
		return retry.Again(err)
	case sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT:
		return fmt.Errorf("%w: %w", metastore.ErrIncompatible, err)
	case sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM:
		return rules.Denied(err)
	}
	return rules.Unavailable(err)
}
