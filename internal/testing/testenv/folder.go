package testenv

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Digests returns a digest of each file in a folder, by name.
func Digests(tb testing.TB, folder string) map[string]string {
	tb.Helper()
	entries, err := os.ReadDir(folder)
	require.NoError(tb, err)
	digests := map[string]string{}
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(folder, entry.Name()))
		require.NoError(tb, err)
		digests[entry.Name()] = fmt.Sprintf("%x", sha256.Sum256(content))
	}
	return digests
}

// Chmod sets the modes of a folder's files and of the folder, which the test can still clean up.
func Chmod(tb testing.TB, folder string, fileMode, folderMode os.FileMode) {
	tb.Helper()
	entries, err := os.ReadDir(folder)
	require.NoError(tb, err)
	for _, entry := range entries {
		require.NoError(tb, os.Chmod(filepath.Join(folder, entry.Name()), fileMode))
	}
	require.NoError(tb, os.Chmod(folder, folderMode))
	tb.Cleanup(func() { require.NoError(tb, os.Chmod(folder, 0o700)) })
}
