//go:build unix

package testenv

import (
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	unprivilegedVariable = "METASTORE_TEST_UNPRIVILEGED"
	nobody               = 65534
)

// Unprivileged runs the body of a top-level test as a user to whom file modes apply. Under root,
// that takes a child process.
func Unprivileged(t *testing.T, body func()) {
	t.Helper()
	if os.Getenv(unprivilegedVariable) != "" {
		require.NoError(t, syscall.Setgroups(nil))
		require.NoError(t, syscall.Setgid(nobody))
		require.NoError(t, syscall.Setuid(nobody))
	}
	if os.Geteuid() != 0 {
		body()
		return
	}
	program, err := os.Executable()
	require.NoError(t, err)
	child := exec.CommandContext(t.Context(), program, "-test.v", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	child.Env = append(os.Environ(), unprivilegedVariable+"=1", "TMPDIR=/tmp", "GOTMPDIR=", "GOCOVERDIR=") // root's folders may be private
	output, err := child.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
}
