package driver

import (
	"fmt"
	"io/fs"

	"github.com/metastore/metastore"
)

// Refusals, worded the same on every backend. Store adds the operation and its subject.
var (
	ErrNoTopic     = fmt.Errorf("%w: no such topic", metastore.ErrNotFound)
	ErrNoPartition = fmt.Errorf("%w: no such topic or partition", metastore.ErrNotFound)
	ErrNoLease     = fmt.Errorf("%w: no live lease", metastore.ErrNotFound)
	ErrTopicExists = fmt.Errorf("topic %w", metastore.ErrAlreadyExists)
	ErrNeedsSetup  = fmt.Errorf("%w: no store of the current format is there, and migrate=false forbids making one", metastore.ErrIncompatible)
)

// NoAgent is the error for an agent that is not registered.
func NoAgent(id string) error {
	return fmt.Errorf("%w: agent %q is not registered", metastore.ErrNotFound, id)
}

// AddressTaken is the error for an address that a live agent holds.
func AddressTaken(address, holder string) error {
	return fmt.Errorf("%w: address %q belongs to live agent %q", metastore.ErrConflict, address, holder)
}

// NewerFormat is the error for a store that a later release wrote.
func NewerFormat(found, known int) error {
	return fmt.Errorf("%w: its format is version %d, newer than the version %d that this release knows", metastore.ErrIncompatible, found, known)
}

// Unavailable marks a driver's error as one that leaves a write's outcome unknown.
func Unavailable(err error) error {
	return fmt.Errorf("%w: %w", metastore.ErrUnavailable, err)
}

// Denied marks a server's refusal of the caller's credentials or rights, which no retry cures.
func Denied(err error) error {
	return fmt.Errorf("%w: %w", fs.ErrPermission, err)
}
