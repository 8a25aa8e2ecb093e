package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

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
func (a *app) readFile(path string, read func(io.ReadSeeker) error) (err error) {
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
	return read(&rewindable{source, spool})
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
