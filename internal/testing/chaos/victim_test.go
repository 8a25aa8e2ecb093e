//go:build unix

package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/conformance/history"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func init() {
	roles["serve"], roles["open"], roles["delete"] = serveRole, openRole, deleteRole
}

// In each role the process prints one line as a piece of work begins, and one as it ends.

func serveRole(args []string) error {
	var clock history.Clock
	store, err := metastore.Open(context.Background(), args[0], metastore.WithClock(clock.Now))
	for calls := json.NewDecoder(os.Stdin); err == nil; {
		var call history.Call
		if err = calls.Decode(&call); err == nil {
			clock.Set(call.Clock)
			fmt.Println("begun")
			err = json.NewEncoder(os.Stdout).Encode(history.Direct(store)(context.Background(), call))
		}
	}
	return err
}

func openRole(args []string) error {
	fmt.Println("begun")
	_, err := metastore.Open(context.Background(), args[0])
	fmt.Println(err)
	return nil
}

func deleteRole(args []string) error {
	store, err := metastore.Open(context.Background(), args[0])
	if err != nil {
		return err
	}
	fmt.Println("begun")
	if err = store.DeleteTopic(context.Background(), args[1]); errors.Is(err, metastore.ErrNotFound) {
		err = nil // its successor got there first
	}
	fmt.Println(err)
	return nil
}

// victim is a client process.
type victim struct {
	*testenv.Child
	lines chan string // closed when it has exited
}

func spawn(t *testing.T, role string, args ...string) *victim {
	v := &victim{Child: testenv.Spawn(t, role, args...), lines: make(chan string, 4)}
	go func() {
		defer close(v.lines)
		for v.Lines.Scan() {
			v.lines <- v.Lines.Text()
		}
	}()
	return v
}

// strike signals the process after a delay, and reports whether that caught it at work. If not, its
// closing line is still to be read, and a frozen process is let go.
func (v *victim) strike(t *testing.T, signal syscall.Signal, delay time.Duration) (caught bool) {
	for began := time.Now(); time.Since(began) < delay; { // a sleep is too coarse for a write on loopback
		time.Sleep((delay - time.Since(began) - time.Millisecond) / 2)
	}
	if len(v.lines) > 0 {
		return false
	}
	assert.NoError(t, v.Process.Signal(signal))
	time.Sleep(100 * time.Millisecond) // for a line that was already on its way
	if len(v.lines) > 0 {
		v.resume()
		return false
	}
	return true
}

func (v *victim) resume() { _ = v.Process.Signal(syscall.SIGCONT) } // it fails only if the process has exited

var signals = map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP}

// mayKeepTheLock reports whether a victim of a signal can keep SQLite's write lock.
func mayKeepTheLock(dsn string, signal syscall.Signal) bool {
	return signal == syscall.SIGSTOP && strings.HasPrefix(dsn, "sqlite:")
}

// impatient has a handle on SQLite soon report the write lock that a frozen process holds.
func impatient(dsn string, signal syscall.Signal) string {
	if mayKeepTheLock(dsn, signal) {
		return testenv.With(dsn, "busy_timeout=2s")
	}
	return dsn
}

// despite requires that a step succeeds while the victim is dead or still frozen. The one exception
// is the documented one: on SQLite it may be ErrUnavailable until a frozen victim goes on.
func (v *victim) despite(t *testing.T, dsn string, signal syscall.Signal, step func() error) {
	err := step()
	if mayKeepTheLock(dsn, signal) && errors.Is(err, metastore.ErrUnavailable) {
		v.resume()
		// On a busy machine the victim can take longer to finish than an impatient handle waits.
		for began := time.Now(); errors.Is(err, metastore.ErrUnavailable) && time.Since(began) < recoveryLimit; {
			err = step()
		}
	}
	require.NoError(t, err)
}
