package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// checkOutput refuses a path that an export must not replace. Call it before the store is opened, since
// closing a database file drops the process's locks on it.
func checkOutput(path string) error {
	if path == "" {
		return errors.New("FILE must not be empty; leave it out to write to standard output")
	}
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if database, ok := strings.CutSuffix(path, suffix); ok && isSQLite(database) {
			return fmt.Errorf("%q holds an SQLite database, which the export would destroy; FILE is where to write, and --dsn names the store", path)
		}
	}
	return nil
}

func isSQLite(path string) bool {
	const magic = "SQLite format 3\x00"
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	start, err := io.ReadAll(io.LimitReader(file, int64(len(magic))))
	return errors.Join(err, file.Close()) == nil && string(start) == magic
}

// writeFile replaces a file only once its new content is whole and on disk.
func (a *app) writeFile(ctx context.Context, path string, write func(io.Writer) error) (err error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%q is not a regular file; leave FILE out to write to standard output", path)
	} else if err == nil {
		if err := a.confirm(ctx, fmt.Sprintf("Overwrite %q?", path)); err != nil {
			return err
		}
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	draft, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return fmt.Errorf("cannot write %q: %w", path, errors.Unwrap(err))
	}
	if err = errors.Join(write(draft), draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return nil
}

// readFile opens a file, or for "-" standard input, so that it can be read more than once.
func (a *app) readFile(ctx context.Context, path string, read func(io.ReadSeeker) error) (err error) {
	source := a.in
	if path != "-" {
		file, openErr := os.Open(path)
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return read(file)
		}
		source = file
	}
	spool, err := os.CreateTemp("", "metastore-import-*.jsonl")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, spool.Close(), os.Remove(spool.Name())) }()
	return read(&rewindable{interruptible{ctx, source}, spool})
}

// interruptible leaves a read behind when its context ends, because a pipe can stay silent for ever.
type interruptible struct {
	ctx    context.Context
	source io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	buffer, failure := make([]byte, len(p)), make(chan error, 1)
	go func() {
		n, err := r.source.Read(buffer)
		buffer = buffer[:n]
		failure <- err
	}()
	select {
	case err := <-failure:
		return copy(p, buffer), err
	case <-r.ctx.Done():
		return 0, r.ctx.Err()
	}
}

// rewindable keeps what it reads from a pipe. It reads no further than asked, so that endless bad
// input is refused as quickly as a file would be.
type rewindable struct {
	source io.Reader
	*os.File
}

func (r *rewindable) Read(p []byte) (int, error) {
	if n, err := r.File.Read(p); !errors.Is(err, io.EOF) {
		return n, err
	}
	return io.TeeReader(r.source, r.File).Read(p)
}
