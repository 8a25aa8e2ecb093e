package cli_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore/cli"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func TestExportOverwritesNoDatabase(t *testing.T) {
	folder := t.TempDir()
	path, link := filepath.Join(folder, "meta.db"), filepath.Join(folder, "link")
	t.Setenv("METASTORE_DSN", "sqlite:"+path)
	run(t, "topics", "create", "orders", "--partitions", "1").ok(t)
	require.NoError(t, os.Symlink(path, link))
	for _, file := range []string{path, path + "-wal", path + "-shm", link} {
		run(t, "export", file, "--yes").fails(t, 2, "SQLite database")
	}
	run(t, "export", "").fails(t, 2, "FILE must not be empty")
	assert.Contains(t, run(t, "topics", "list").ok(t), "orders")
	for range 2 {
		run(t, "export", path+".jsonl", "--yes").ok(t)
	}
}

func TestAnInterruptEndsAnImportFromASilentPipe(t *testing.T) {
	sampled(t, testenv.Memory)
	file, to := run(t, "export", "--allow-live").ok(t), testenv.Memory.DSN(t)
	synctest.Test(t, func(t *testing.T) {
		silent, feed := io.Pipe()
		defer func() { assert.NoError(t, feed.Close()) }()
		ctx, interrupt := context.WithCancel(t.Context())
		go func() {
			synctest.Wait()
			interrupt()
		}()
		var errOut strings.Builder
		in := io.MultiReader(strings.NewReader(file[:len(file)-10]), silent)
		assert.Equal(t, 1, cli.Run(ctx, []string{"import", "-", "--dsn", to}, in, io.Discard, &errOut))
		assert.Contains(t, errOut.String(), "error: interrupted")
	})
}
