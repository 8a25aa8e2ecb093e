package consul

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

var (
	errRolledBack = errors.New("the transaction was rolled back")
	errHidden     = driver.Denied(errors.New("the ACL token may not read the keys under the prefix"))
)

// The api package drops a transaction's HTTP status, so Consul's wording is all there is to go by.
// Escaped names hold no space, and so cannot pass for any of it.
var (
	denials = []string{"Permission denied", "ACL not found"}
	// Consul gives these before it acts on a request.
	throttles = []string{"rate limit exceeded", "too many concurrent connections"}
)

func mentions(text string, phrases []string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

func foreign(key string) error {
	return fmt.Errorf("%w: key %q is not one that this library wrote", metastore.ErrIncompatible, key)
}

// classify turns a failed request into the contract's error. Whatever is not known to have been
// refused may have applied, "leadership lost" included.
func (b *backend) classify(err error) error {
	text := err.Error()
	if b.token != "" && strings.Contains(text, b.token) {
		err = redacted{err, strings.ReplaceAll(text, b.token, "[token]")}
	}
	status, _ := errors.AsType[api.StatusError](err)
	switch {
	case status.Code == http.StatusForbidden || mentions(text, denials) || strings.HasSuffix(text, "response code: 403"):
		return driver.Denied(err)
	case mentions(text, throttles):
		return driver.Again(err)
	}
	return driver.Unavailable(err)
}

// redacted is an error whose text held the token, as a proxy's error page may.
type redacted struct {
	cause error
	text  string
}

func (e redacted) Error() string { return e.text }
func (e redacted) Unwrap() error { return e.cause }

// rolledBack is the error for a transaction that Consul answered and did not apply.
func rolledBack(ops []*api.KVTxnOp, failures api.TxnErrors) error {
	for _, failure := range failures {
		if failure.OpIndex < 0 || failure.OpIndex >= len(ops) {
			continue
		}
		switch op := ops[failure.OpIndex]; {
		case mentions(failure.What, denials):
			return driver.Denied(fmt.Errorf("%s %q: %s", op.Verb, op.Key, failure.What))
		case op.Verb == api.KVGet: // only the format key is read that way
			return fmt.Errorf("%w: the store is gone: %s", metastore.ErrIncompatible, failure.What)
		}
	}
	if len(failures) == 0 {
		return driver.Unavailable(errors.New("the transaction failed without a reason"))
	}
	return driver.Again(fmt.Errorf("%w: %s", errRolledBack, failures[0].What))
}

// connectionBroke reports a failure that another connection may not meet, and that cost no wait.
func connectionBroke(err error) bool {
	if netErr, ok := errors.AsType[net.Error](err); ok {
		return !netErr.Timeout()
	}
	return errors.Is(err, io.ErrUnexpectedEOF)
}
