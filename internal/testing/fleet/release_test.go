//go:build unix

package fleet

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMissingHistoryIsExplained(t *testing.T) {
	root, tree := t.TempDir(), filepath.Join(t.TempDir(), "source")
	assert.ErrorIs(t, extract(root, tree), errNoHistory)

	if _, err := exec.LookPath("git"); err != nil {
		t.Skip(err)
	}
	_, err := run(root, "git", "init")
	require.NoError(t, err)
	err = extract(root, tree)
	assert.ErrorContains(t, err, "git fetch --unshallow")
	assert.NotErrorIs(t, err, errNoHistory, "a shallow clone fails the tests rather than skip them")
	assert.NoDirExists(t, tree)
}
