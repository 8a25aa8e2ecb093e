package pgstore

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/verdict"
	"github.com/metastore/metastore/driver"
)

// The SQLSTATEs that the backends act on.
const (
	serializationFailure = "40001"
	deadlockDetected     = "40P01"
	lockTimeout          = "55P03"
	queryCanceled        = "57014"
	readOnlyTransaction  = "25006"
	tooManyConnections   = "53300"
	UniqueViolation      = "23505"
	DuplicateTable       = "42P07"
	UnknownSetting       = "42704"
)

// State returns a server's SQLSTATE for an error, or "".
func State(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

// translate turns a driver's error into the contract's. The contract's own pass through.
func translate(err error) error {
	if err == nil || verdict.IsContractError(err) {
		return err
	}
	state := State(err)
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	switch {
	case strings.HasPrefix(state, "28"):
		return fmt.Errorf("%w: the DSN's user or password: %w", metastore.ErrInvalid, driver.Denied(err))
	case state == "42501":
		return driver.Denied(err)
	// A server refuses a connection's unknown database, unknown parameter or bad value.
	case connecting && (state == "3D000" || state == UnknownSetting || state == "42602" || state == "22023" || state == "55P02"),
		connecting && strings.Contains(err.Error(), "unsupported startup parameter"): // PgBouncer
		return fmt.Errorf("%w: the server refuses the DSN: %w", metastore.ErrInvalid, err)
	case state == "42P01", state == "42703": // no such table or column
		return fmt.Errorf("%w: %w", metastore.ErrIncompatible, err)
	case state == "26000", state == "42P05": // a prepared statement is missing, or there twice
		err = fmt.Errorf("%w; behind a transaction pooler, add default_query_exec_mode=exec to the DSN", err)
	}
	return driver.Unavailable(err)
}

// Contended reports whether the server rolled a statement back because of another.
func Contended(err error) bool {
	state := State(err)
	return state == serializationFailure || state == deadlockDetected || state == lockTimeout
}
