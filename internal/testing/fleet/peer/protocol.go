package peer

import (
	"encoding/json"
	"errors"

	"github.com/metastore/metastore"
)

// Request is a line of a peer's input. It calls a method of [Peer], or else of the open store.
type Request struct {
	Method string
	// Args leaves out the context. metastore.Unfenced, which JSON cannot express, is null.
	Args []json.RawMessage
}

// Message is a line of a peer's output. One field is set.
type Message struct {
	Reply  *Reply  `json:",omitempty"`
	Report *Report `json:",omitempty"`
	Log    string  `json:",omitempty"`
}

// Reply answers a Request.
type Reply struct {
	Result json.RawMessage `json:",omitempty"`
	Error  *Error          `json:",omitempty"`
}

// Event is something that a member's handler did.
type Event string

// The events.
const (
	// Consumed means that the handler processed the record at an offset.
	Consumed Event = "consumed"
	// Committed means that the store accepted an offset.
	Committed Event = "committed"
	// Interrupted means that the handler's context ended.
	Interrupted Event = "interrupted"
	// Fenced means that the store refused an offset after the lease was lost.
	Fenced Event = "fenced"
)

// Report is an event in one term of a lease.
type Report struct {
	Event  Event
	Fence  metastore.Fence
	Offset int64
}

// Error is an error from another process. It matches the errors of the contract that it matched there.
type Error struct {
	Message string
	Matches map[string]bool
}

func newError(err error) *Error {
	if err == nil {
		return nil
	}
	e := &Error{Message: err.Error(), Matches: map[string]bool{}}
	for _, known := range []error{
		metastore.ErrInvalid, metastore.ErrNotFound, metastore.ErrAlreadyExists, metastore.ErrFenced, metastore.ErrConflict,
		metastore.ErrUnavailable, metastore.ErrIncompatible, metastore.ErrClosed, errors.ErrUnsupported,
	} {
		e.Matches[known.Error()] = errors.Is(err, known)
	}
	return e
}

func (e *Error) Error() string { return e.Message }

// Is serves errors.Is.
func (e *Error) Is(target error) bool { return e.Matches[target.Error()] }
