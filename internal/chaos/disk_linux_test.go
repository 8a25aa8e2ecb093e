package chaos

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore/internal/history"
	"github.com/metastore/metastore/internal/testenv"
)

func TestSQLitesDiskFills(t *testing.T) {
	testenv.SQLite.Server(t)
	t.Parallel()
	const size = 8 << 20
	eachSeed(t, testenv.SQLite, "disk-full", 10, func(t *testing.T, seed uint64) history.Stats {
		disk := t.TempDir()
		if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("size=", size)); err != nil {
			t.Skipf("a small disk needs the right to mount: %v", err)
		}
		t.Cleanup(func() { assert.NoError(t, syscall.Unmount(disk, 0), "a file outlives its handle") })
		dsn, ballast := "sqlite:"+filepath.Join(disk, "meta.db"), filepath.Join(disk, "ballast")
		return outage(t, seed, []string{dsn, dsn},
			func() { assert.ErrorIs(t, os.WriteFile(ballast, make([]byte, size), 0o644), syscall.ENOSPC) },
			func(*history.Workload) { require.NoError(t, os.Remove(ballast)) })
	})
}
