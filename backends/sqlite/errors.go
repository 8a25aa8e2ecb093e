package sqlite

import (
	"errors"
	"fmt"
	"regexp"

	modernc "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/verdict"
	"github.com/metastore/metastore/driver"
)

// resultCode returns SQLite's primary result code in an error, or SQLITE_OK if it has none.
func resultCode(err error) int {
	if failure, ok := errors.AsType[*modernc.Error](err); ok {
		return failure.Code() & 0xff
	}
	return sqlite3.SQLITE_OK
}

var missingAddition = regexp.MustCompile(`no such table: (main\.)?metastore_(notifications|drains|pins|start_offsets)\b`)

// lacksAddition reports whether a statement needed the table of an addition that has not been applied.
// SQLite has no result code for that.
func lacksAddition(err error) bool {
	return resultCode(err) == sqlite3.SQLITE_ERROR && missingAddition.MatchString(err.Error())
}

// translate turns a driver's error into the contract's. The contract's own pass through.
func translate(err error) error {
	if err == nil || verdict.IsContractError(err) {
		return err
	}
	if lacksAddition(err) {
		return fmt.Errorf("%w: the store lacks a table that this call needs; run 'metastore migrate': %w", metastore.ErrIncompatible, err)
	}
	switch resultCode(err) {
	case sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL:
		return driver.Again(err)
	case sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT:
		return fmt.Errorf("%w: %w", metastore.ErrIncompatible, err)
	case sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM:
		return driver.Denied(err)
	}
	return driver.Unavailable(err)
}

// translate also looks at the files for a cause that SQLite's error leaves out.
func (b *backend) translate(err error) error {
	code := resultCode(err)
	if code == sqlite3.SQLITE_OK || code == sqlite3.SQLITE_BUSY || verdict.IsContractError(err) {
		return translate(err)
	}
	_, cause := b.files.check()
	if cause == nil && (code == sqlite3.SQLITE_CANTOPEN || code == sqlite3.SQLITE_READONLY || b.files.snapshot && code == sqlite3.SQLITE_IOERR) {
		cause = b.files.missingRight()
	}
	if cause != nil {
		return fmt.Errorf("%w: %w", cause, err)
	}
	return translate(err)
}
