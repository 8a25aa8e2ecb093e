//go:build unix

package fleet

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/metastore/metastore/internal/testing/durable"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// The DynamoDB emulator serves one request at a time, and on a busy machine few. So fleets take turns
// on it, and run at a slower pace.
var emulatorTurn sync.Mutex

func emulated(dsn string) bool { return strings.HasPrefix(dsn, "dynamodb:") }

// ShortTimeout is a LeaseTTL or SessionTimeout that a test can wait out on a store.
func ShortTimeout(dsn string) time.Duration {
	if emulated(dsn) {
		return 12 * time.Second
	}
	return 6 * time.Second
}

func pollInterval(dsn string) time.Duration {
	if emulated(dsn) {
		return time.Second
	}
	return 400 * time.Millisecond
}

// Each runs a parallel subtest on a new store of each durable backend. A fleet is slow, so under
// -short it runs only on SQLite.
func Each(t *testing.T, test func(t *testing.T, dsn string)) {
	for _, b := range durable.Backends {
		t.Run(b.Name, func(t *testing.T) {
			if testing.Short() && b.Name != testenv.SQLite.Name {
				t.Skip("under -short, fleets run only on SQLite")
			}
			t.Parallel()
			dsn := b.DSN(t)
			if emulated(dsn) {
				emulatorTurn.Lock()
				t.Cleanup(emulatorTurn.Unlock) // after the fleet's processes have been killed
			}
			test(t, dsn)
		})
	}
}
