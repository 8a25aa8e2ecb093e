//go:build unix

package fleet

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	releaseCommit = "2a9043ba2d8bc46205ab01a5a0d0ff8fcb1a4ca9"
	peerFolder    = "internal/testing/fleet/peer"
	// patientLeaveFile is all of package testenv that a program built against the release has.
	patientLeaveFile = "internal/testing/testenv/leaving.go"
)

var errNoHistory = errors.New("the release is built from git history, and this is not a git checkout")

// Trees returns the folders of the release's source and of today's.
func Trees(tb testing.TB) (released, today string) {
	tb.Helper()
	return need(tb, releaseTree), need(tb, checkout)
}

// need returns a path. Without git history it skips the test, except under CI=true.
func need(tb testing.TB, path func() (string, error)) string {
	tb.Helper()
	found, err := path()
	if errors.Is(err, errNoHistory) && os.Getenv("CI") != "true" {
		tb.Skip(err)
	}
	require.NoError(tb, err)
	return found
}

var checkout = sync.OnceValues(func() (string, error) {
	root, err := run(".", "go", "list", "-m", "-f", "{{.Dir}}")
	return strings.TrimSpace(string(root)), err
})

// releaseTree is kept with the tools, because Go's build cache serves only a path that stays the same.
var releaseTree = sync.OnceValues(func() (string, error) {
	root, err := checkout()
	if err != nil {
		return "", err
	}
	tools := filepath.Join(root, ".tools")
	if named := os.Getenv("METASTORE_TOOLS"); named != "" {
		if tools, err = filepath.Abs(named); err != nil {
			return "", err
		}
	}
	tree := filepath.Join(tools, "metastore-"+releaseCommit, "source")
	return tree, extract(root, tree)
})

// extract puts the release's source in a folder, unless it is there. The folder appears whole or not at all.
func extract(root, tree string) error {
	if exists(tree) {
		return nil
	}
	if !exists(filepath.Join(root, ".git")) {
		return errNoHistory
	}
	archive, err := run(root, "git", "archive", "--format=zip", releaseCommit)
	if err != nil {
		return fmt.Errorf("cannot read the release from git history; in a shallow clone, run git fetch --unshallow: %w", err)
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return err
	}
	partial := fmt.Sprintf("%s.%d", tree, os.Getpid())
	if err = os.CopyFS(partial, files); err == nil {
		err = os.Rename(partial, tree)
	}
	if exists(tree) { // by this process, or by another that was quicker
		err = nil
	}
	return errors.Join(err, os.RemoveAll(partial))
}

// ReleasedCommand returns the path of the release's metastore command.
func ReleasedCommand(tb testing.TB) string {
	tb.Helper()
	return need(tb, releasedCommand)
}

// ReleasedProgram builds one of today's folders, whose program is in its subfolder main, against the release.
func ReleasedProgram(tb testing.TB, folder string) string {
	tb.Helper()
	return need(tb, func() (string, error) { return build(filepath.Base(folder), folder+"/main", folder) })
}

var (
	releasedCommand = sync.OnceValues(func() (string, error) { return build("metastore", "cmd/metastore", peerFolder) })
	releasedPeer    = sync.OnceValues(func() (string, error) { return build("peer", peerFolder+"/main", peerFolder) })
)

// build builds a program in the release's module, into which an overlay puts a folder of today's and
// patientLeaveFile. The program is kept, since go build does not link it again while it is up to date.
// Checkouts can share the tools and differ in their peers, so each has its own programs.
func build(name, folder, overlaid string) (string, error) {
	tree, err := releaseTree()
	if err != nil {
		return "", err
	}
	root, err := checkout()
	if err != nil {
		return "", err
	}
	overlay := struct{ Replace map[string]string }{map[string]string{
		filepath.Join(tree, patientLeaveFile): filepath.Join(root, patientLeaveFile),
	}}
	err = fs.WalkDir(os.DirFS(root), overlaid, func(file string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(file, ".go") {
			overlay.Replace[filepath.Join(tree, file)] = filepath.Join(root, file)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	text, err := json.Marshal(overlay)
	if err != nil {
		return "", err
	}
	program := filepath.Join(filepath.Dir(tree), fmt.Sprintf("%s-%.4x", name, sha256.Sum256([]byte(root))))
	// The tests of several packages can ask for the same program at once.
	lock, err := os.OpenFile(program+".lock", os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }() // which unlocks it
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	if err := os.WriteFile(program+".json", text, 0o644); err != nil {
		return "", err
	}
	_, err = run(tree, "go", "build", "-buildvcs=false", "-tags=released", "-ldflags=-w", "-overlay", program+".json", "-o", program, "./"+folder)
	return program, err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func run(dir string, command ...string) ([]byte, error) {
	var complaint strings.Builder
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Stderr = dir, &complaint
	cmd.Env = append(cmd.Environ(), "GOWORK=off")
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w\n%s", command[0], command[1], err, &complaint)
	}
	return out, nil
}
