//go:build unix

package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/fleet/peer"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// Version is the code that a process runs.
type Version string

// The versions.
const (
	Today    Version = "today"
	Released Version = "released"
)

// Roles must be among those that the test binary plays.
var Roles = testenv.Roles{
	string(Today): func([]string) error { return peer.Serve(os.Stdin, os.Stdout) },
	// The child becomes the release's program, and keeps its process ID and its pipes.
	string(Released): func(program []string) error { return syscall.Exec(program[0], program, os.Environ()) },
}

// patience bounds every wait. It is long because the machine may be busy.
const patience = 2 * time.Minute

// Process is a running peer.
type Process struct {
	// Store makes its calls on the store that the process has open.
	*metastore.Store

	t       *testing.T
	version Version
	child   *testenv.Child
	calling sync.Mutex // held from a request to its reply
	replies chan peer.Reply
	drained chan struct{} // closed at the end of the output

	mu      sync.Mutex
	reports []peer.Report
	log     strings.Builder
}

// Start starts a process with no store open. It is killed when the test ends, and its log is shown
// if the test has failed.
func Start(t *testing.T, version Version) *Process {
	t.Helper()
	var args []string
	if version == Released {
		args = []string{need(t, releasedPeer)}
	}
	p := &Process{
		t: t, version: version, child: testenv.Spawn(t, string(version), args...),
		replies: make(chan peer.Reply, 1), drained: make(chan struct{}),
	}
	p.Store = metastore.New(remote{p})
	go p.read()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() && p.log.Len() > 0 {
			t.Logf("the log of a process (%s):\n%s", version, &p.log)
		}
	})
	return p
}

// Open starts a process and has it open a store.
func Open(t *testing.T, version Version, dsn string) *Process {
	t.Helper()
	p := Start(t, version)
	require.NoError(t, p.Open(dsn))
	return p
}

func (p *Process) read() {
	defer close(p.drained)
	for p.child.Lines.Buffer(nil, 64<<20); p.child.Lines.Scan(); {
		var message peer.Message
		if json.Unmarshal(p.child.Lines.Bytes(), &message) != nil { // cut short by a kill
			message = peer.Message{Log: p.child.Lines.Text()}
		}
		if message.Reply != nil {
			p.replies <- *message.Reply
		}
		p.mu.Lock()
		if message.Report != nil {
			p.reports = append(p.reports, *message.Report)
		}
		p.log.WriteString(message.Log)
		p.mu.Unlock()
	}
}

func (p *Process) reported() []peer.Report {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clip(p.reports)
}

// Call calls a method of [peer.Peer] or of the process's store, and returns its result. The method
// gets a context of the process's own. If ctx ends first, the process is killed.
func Call[T any](ctx context.Context, p *Process, method string, args ...any) (result T, err error) {
	request := peer.Request{Method: method, Args: make([]json.RawMessage, len(args))}
	for i, arg := range args {
		if fence, ok := arg.(metastore.Fence); ok && fence == metastore.Unfenced {
			arg = nil
		}
		if request.Args[i], err = json.Marshal(arg); err != nil {
			return result, err
		}
	}
	p.calling.Lock()
	defer p.calling.Unlock()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = json.NewEncoder(p.child.Input).Encode(request) // fails only if the process has ended, as is reported below
	select {
	case reply := <-p.replies:
		if reply.Error != nil {
			return result, fmt.Errorf("%s: %w", p.version, reply.Error)
		}
		err = json.Unmarshal(reply.Result, &result)
		return result, err
	case <-p.drained:
		return result, fmt.Errorf("%s: the process ended before it answered %s: %w", p.version, method, p.child.Finish())
	case <-ctx.Done():
		p.Kill() // or its late reply would answer the next call
		return result, fmt.Errorf("%s: no answer to %s: %w", p.version, method, ctx.Err())
	}
}

// Do is Call for a method whose result, if it has one, is not wanted.
func (p *Process) Do(ctx context.Context, method string, args ...any) error {
	_, err := Call[json.RawMessage](ctx, p, method, args...)
	return err
}

// Open closes the process's store, if it has one, and opens another.
func (p *Process) Open(dsn string) error { return p.Do(p.t.Context(), "Open", dsn) }

// Stop shuts the process down cleanly.
func (p *Process) Stop() {
	p.t.Helper()
	require.NoError(p.t, p.child.Input.Close())
	select {
	case <-p.drained:
		require.NoError(p.t, p.child.Finish())
	case <-time.After(patience):
		require.FailNow(p.t, "the process did not stop")
	}
}

// Kill is kill -9. All that the process had printed is read.
func (p *Process) Kill() {
	_ = p.child.Process.Kill() // fails only if the process has ended
	<-p.drained
	p.child.Kill()
}
