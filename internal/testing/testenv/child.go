package testenv

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

const roleVariable = "METASTORE_TEST_ROLE"

// Roles are what a test binary can do as a child process, by name.
type Roles map[string]func(args []string) error

// Play plays a role and exits, if Spawn started the process. Call it first in TestMain.
func (r Roles) Play() {
	role := os.Getenv(roleVariable)
	if role == "" {
		return
	}
	if err := r[role](os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Child is the test binary, running a role.
type Child struct {
	*exec.Cmd
	// Input is its standard input, and Lines its standard output.
	Input  io.WriteCloser
	Lines  *bufio.Scanner
	stderr bytes.Buffer
}

// Spawn starts a role in a new process, which is killed when the test ends.
func Spawn(tb testing.TB, role string, args ...string) *Child {
	tb.Helper()
	self, err := os.Executable()
	require.NoError(tb, err)
	c := &Child{Cmd: exec.Command(self, args...)}
	// Under the race detector a process would otherwise linger for a second at exit.
	c.Env, c.Stderr = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0"), &c.stderr
	c.Input, err = c.StdinPipe()
	require.NoError(tb, err)
	output, err := c.StdoutPipe()
	require.NoError(tb, err)
	c.Lines = bufio.NewScanner(output)
	require.NoError(tb, c.Start())
	tb.Cleanup(c.Kill)
	return c
}

// Kill is kill -9. Output not yet read is lost.
func (c *Child) Kill() {
	// Both fail only if the child has already been waited for.
	_ = c.Process.Kill()
	_ = c.Wait()
}

// Finish waits for the child to exit, and returns its complaint if it failed.
func (c *Child) Finish() error {
	if err := c.Wait(); err != nil {
		return fmt.Errorf("%w: %s", err, &c.stderr)
	}
	return nil
}
