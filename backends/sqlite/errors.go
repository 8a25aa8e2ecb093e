package sqlite

import (
	"errors"
	"fmt"

	modernc "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/verdict"
	"github.com/metastore/metastore/driver"
)

// translate turns a driver's error into the contract's. The contract's own pass through.
func translate(err error) error {
	if err == nil || verdict.IsContractError(err) {
		return err
	}
	failure, ok := errors.AsType[*modernc.Error](err)
	if !ok {
		return driver.Unavailable(err)
	}
	switch failure.Code() & 0xff {
	case sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL:
		return driver.Again(err)
	case sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT:
		return fmt.Errorf("%w: %w", metastore.ErrIncompatible, err)
	case sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM:
		return driver.Denied(err)
	}
	return driver.Unavailable(err)
}
