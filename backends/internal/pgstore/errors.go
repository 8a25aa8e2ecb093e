package pgstore

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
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

	dataExceptionClass        = "22"
	constraintViolationClass  = "23"
	invalidAuthorizationClass = "28"
	invalidPassword           = "28P01"
	insufficientPrivilege     = "42501"
	unknownDatabase           = "3D000"
	unknownTable              = "42P01"
	unknownFunction           = "42883"
	unknownColumn             = "42703"
	invalidName               = "42602"
	invalidValue              = "22023"
	fixedSetting              = "55P02"
	unknownStatement          = "26000"
	duplicateStatement        = "42P05"
	negativeOffset            = "2201X"
	protocolViolation         = "08P01"
	uncategorized             = "XXUUU"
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
	if network, ok := errors.AsType[*net.OpError](err); ok && network.Net != "unix" && errors.Is(network, fs.ErrPermission) {
		// A firewall's refusal is an outage, so it must not match fs.ErrPermission.
		return driver.Unavailable(errors.New(err.Error()))
	}
	if err == nil || verdict.IsContractError(err) {
		return err
	}
	state := State(err)
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	if connecting {
		state = loginState(err)
	}
	switch {
	case strings.HasPrefix(state, invalidAuthorizationClass):
		return fmt.Errorf("%w: the DSN's user or password: %w", metastore.ErrInvalid, driver.Denied(err))
	case state == insufficientPrivilege:
		return driver.Denied(err)
	case connecting && slices.Contains([]string{unknownDatabase, UnknownSetting, invalidName, invalidValue, fixedSetting}, state):
		return fmt.Errorf("%w: the server refuses the DSN: %w", metastore.ErrInvalid, err)
	case state == unknownTable, state == unknownColumn:
		return fmt.Errorf("%w: %w", metastore.ErrIncompatible, err)
	case state == unknownStatement, state == duplicateStatement:
		err = fmt.Errorf("%w; behind a transaction pooler, add default_query_exec_mode=exec to the DSN", err)
	}
	return driver.Unavailable(err)
}

// rejectedValue reports whether the server rolled a statement back because of a value in it. In a shared
// statement, that is the fault of one write.
func rejectedValue(err error) bool {
	return strings.HasPrefix(State(err), dataExceptionClass) || strings.HasPrefix(State(err), constraintViolationClass)
}

// lacksAddition reports whether a statement failed for want of a table, or of a grant on it.
func lacksAddition(err error) bool {
	return State(err) == unknownTable || State(err) == insufficientPrivilege
}

// explainAddition names the remedy when a statement fails for want of tables that a store may lack, or
// of a grant on them.
func explainAddition(err error, tables string) error {
	switch State(err) {
	case unknownTable:
		return fmt.Errorf("%w; run `metastore migrate` to add %s", err, tables)
	case insufficientPrivilege:
		return fmt.Errorf("%w; the role needs GRANT SELECT, INSERT, UPDATE, DELETE ON %s", err, tables)
	}
	return err
}

// loginState returns the SQLSTATE that PostgreSQL would have given for a refused connection.
// PgBouncer gives one code for all its refusals, and so do old CockroachDB versions, so only for
// those codes does the wording decide. Neither translates its messages.
func loginState(err error) string {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return ""
	}
	if failure.Code != protocolViolation && failure.Code != uncategorized {
		return failure.Code
	}
	for wording, state := range loginRefusals {
		if strings.Contains(failure.Message, wording) {
			return state
		}
	}
	return failure.Code
}

var loginRefusals = map[string]string{
	"authentication failed":         invalidPassword,
	"no such user":                  invalidPassword,
	"no such database":              unknownDatabase,
	"unsupported startup parameter": UnknownSetting,
	"no more connections allowed":   tooManyConnections,
}

// Contended reports whether the server rolled a statement back because of another.
func Contended(err error) bool {
	state := State(err)
	return state == serializationFailure || state == deadlockDetected || state == lockTimeout
}
