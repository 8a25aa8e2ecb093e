package pgstore

import (
	"slices"
	"strings"
)

// outageStates begin the SQLSTATEs of a lost connection, a rollback, a full server and a shutdown.
var outageStates = []string{"08", "40", tooManyConnections, "57P"}

// Refused reports whether the server answered a statement with a refusal that a repeat would meet
// too, such as that of a missing grant or a read-only server.
func Refused(err error) bool {
	state := State(err)
	return state != "" && !slices.ContainsFunc(outageStates, func(prefix string) bool { return strings.HasPrefix(state, prefix) })
}
