package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	_ "modernc.org/sqlite"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/coalesce"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

func init() { metastore.Register("sqlite", open) }

const (
	inMemory           = ":memory:"
	defaultBusyTimeout = 30 * time.Second
	smallestDatabase   = 512 // bytes: one page of the least size
)

// Config is what a DSN's parameters say, for New.
type Config struct {
	// NoMigrate is migrate=false: missing tables are ErrIncompatible, not created.
	NoMigrate bool
	// BusyTimeout is how long a call waits for another process's write lock. 0 means 30 s.
	BusyTimeout time.Duration
}

// New opens a store in a database that the service already has open, beside its own tables. The
// journal mode and the synchronous setting stay as the service set them, and closing the store
// leaves db open. A db on ":memory:" must be limited to one connection.
func New(ctx context.Context, db *sql.DB, cfg Config, opts ...metastore.Option) (*metastore.Store, error) {
	if db == nil || cfg.BusyTimeout < 0 {
		return nil, fmt.Errorf("sqlite.New: %w: db must not be nil, nor BusyTimeout negative", metastore.ErrInvalid)
	}
	b := newBackend(db, db, cfg, driver.ResolveOptions(opts))
	if err := b.migrate(ctx, !cfg.NoMigrate); err != nil {
		return nil, fmt.Errorf("sqlite.New: %w", errors.Join(err, b.Close()))
	}
	return metastore.New(b, opts...), nil
}

type backend struct {
	sqlstore.Reader
	readers, writer *database
	busy            driver.RetryPolicy
	writes          *coalesce.Queue[change]
	// owned is true if the backend opened the databases itself.
	owned bool
}

func newBackend(readers, writer *sql.DB, cfg Config, opts metastore.Options) *backend {
	b := &backend{
		readers: &database{DB: readers},
		writer:  &database{DB: writer},
		// Short pauses: SQLite has no queue for its lock, so a slow poller would starve.
		busy: driver.RetryPolicy{First: 200 * time.Microsecond, Max: 4 * time.Millisecond, Budget: cmp.Or(cfg.BusyTimeout, defaultBusyTimeout)},
	}
	b.writes = coalesce.New(batchSize, 0, b.commit)
	b.Reader = sqlstore.Reader{Query: b.read, Now: driver.Clock(opts.Now)}
	return b
}

func (b *backend) Close() error {
	err := errors.Join(b.readers.closeStatements(), b.writer.closeStatements())
	if b.owned {
		err = errors.Join(err, b.readers.Close(), b.writer.Close())
	}
	return err
}

type settings struct {
	Config
	path, synchronous string
}

var windowsDrive = regexp.MustCompile(`^/[A-Za-z]:[/\\]`)

func parse(source string) (settings, error) {
	path, params, err := driver.SplitDSN(source)
	if err != nil {
		return settings{}, err
	}
	if path == "" {
		return settings{}, driver.InvalidDSN("has no path; write sqlite:meta.db or sqlite::memory:")
	}
	if path == "/"+inMemory || runtime.GOOS == "windows" && windowsDrive.MatchString(path) {
		path = path[1:]
	}
	s := settings{path: path, synchronous: params.OneOf("synchronous", "full", "extra", "normal")}
	s.NoMigrate = !params.Bool("migrate", true)
	s.BusyTimeout = params.Duration("busy_timeout", defaultBusyTimeout)
	return s, params.Finish()
}

func open(ctx context.Context, source string, opts metastore.Options) (metastore.MetadataStore, error) {
	s, err := parse(source)
	if err != nil {
		return nil, err
	}
	uri, err := s.uri()
	if err != nil {
		return nil, err
	}
	writer, err := openPool(uri, 1)
	if err != nil {
		return nil, err
	}
	readers := writer // each connection to :memory: would be a database of its own
	if s.path != inMemory {
		if readers, err = openPool(uri, max(4, runtime.GOMAXPROCS(0))); err != nil {
			return nil, errors.Join(err, writer.Close())
		}
	}
	b := newBackend(readers, writer, s.Config, opts)
	b.owned = true
	if err := b.migrate(ctx, !s.NoMigrate); err != nil {
		return nil, fmt.Errorf("file %q: %w", s.path, errors.Join(err, b.Close()))
	}
	return b, nil
}

func openPool(uri string, size int) (*sql.DB, error) {
	db, err := sql.Open("sqlite", uri)
	if err != nil {
		return nil, translate(err)
	}
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	return db, nil
}

// uri checks the path and spells it for the driver.
func (s settings) uri() (string, error) {
	if s.path == inMemory {
		return inMemory, nil
	}
	path, err := filepath.Abs(s.path)
	if err != nil {
		return "", fmt.Errorf("%w: DSN path %q: %w", metastore.ErrInvalid, s.path, err)
	}
	if err := s.checkFile(path); err != nil {
		return "", err
	}
	mode := "rwc"
	if s.NoMigrate {
		mode = "rw"
	}
	file := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}
	// fullfsync matters on macOS alone, where a plain fsync leaves data in the drive's cache.
	return file.String() + "?mode=" + mode + "&_pragma=synchronous(" + s.synchronous + ")&_pragma=fullfsync(1)", nil
}

// checkFile names the causes that SQLite lumps together as "unable to open". It never opens the
// file: closing it would drop the locks that this process's other handles hold.
func (s settings) checkFile(path string) error {
	if folder, err := os.Stat(filepath.Dir(path)); errors.Is(err, fs.ErrNotExist) || err == nil && !folder.IsDir() {
		return driver.InvalidDSN(fmt.Sprintf("path is in the folder %q, which does not exist", filepath.Dir(path)))
	}
	file, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && s.NoMigrate:
		return fmt.Errorf("file %q does not exist: %w", path, driver.ErrNeedsSetup)
	case errors.Is(err, fs.ErrNotExist) && !os.IsPathSeparator(s.path[len(s.path)-1]):
		return nil
	case errors.Is(err, fs.ErrNotExist) || err == nil && file.IsDir():
		return driver.InvalidDSN(fmt.Sprintf("path %q is a folder; name a file in it", path))
	case err != nil:
		return fmt.Errorf("%w: DSN path %q: %w", metastore.ErrInvalid, path, err)
	case file.Size() > 0 && file.Size() < smallestDatabase: // SQLite would overwrite the very shortest
		return fmt.Errorf("%w: file %q is not a database", metastore.ErrIncompatible, path)
	}
	return nil
}
