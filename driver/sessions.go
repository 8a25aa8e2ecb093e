package driver

import (
	"fmt"
	"maps"
	"time"

	"github.com/metastore/metastore"
)

// RenewSession decides a session's heartbeat against the stored agent. It returns the record to
// store, and false for a repeat, which changes nothing.
func RenewSession(stored metastore.AgentInfo, metadata map[string]string, now time.Time) (renewed metastore.AgentInfo, store bool, err error) {
	last, _ := metastore.SessionIn(stored.Metadata)
	next, _ := metastore.SessionIn(metadata)
	switch {
	case last.ID != next.ID:
		return stored, false, fmt.Errorf("%w: agent %q is registered, but not with that session", metastore.ErrNotFound, stored.ID)
	case last.Sequence > next.Sequence:
		return stored, false, fmt.Errorf("%w: heartbeat %d was overtaken by %d", metastore.ErrConflict, next.Sequence, last.Sequence)
	case last.Sequence == next.Sequence:
		return stored, false, nil
	}
	stored.Metadata, stored.LastHeartbeat = metadata, now
	return stored, true, nil
}

// CheckUnchanged judges ExpireAgent's condition.
func CheckUnchanged(seen, stored metastore.AgentInfo) error {
	if !seen.LastHeartbeat.Equal(stored.LastHeartbeat) || !maps.Equal(seen.Metadata, stored.Metadata) {
		return fmt.Errorf("%w: agent %q has sent a heartbeat since it was seen", metastore.ErrConflict, stored.ID)
	}
	return nil
}

// AgentHas reports whether FindAgents selects an agent.
func AgentHas(agent metastore.AgentInfo, key, value string) bool {
	stored, ok := agent.Metadata[key]
	return ok && stored == value
}
