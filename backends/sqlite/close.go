package sqlite

import "errors"

func (b *backend) Close() error {
	if !b.files.beginClosing() {
		return nil
	}
	b.watcher.close()
	b.wal.stopShrinking()
	if b.owned {
		b.inUse.Lock() // a pool would leave a connection that is in use to close later
	}
	err := errors.Join(b.readers.closeStatements(), b.writer.closeStatements())
	if b.owned {
		err = errors.Join(err, b.readers.Close(), b.writer.Close())
	}
	if b.anchor != nil {
		err = errors.Join(err, b.closeFiles())
	}
	return err
}

// closeFiles closes the last two connections. The last connection to a database copies the WAL into
// it, as far as its own index knows the WAL, and removes the -wal and -shm by name. After the files
// have changed, that would destroy what other processes have written since. A read-only connection
// cannot take the lock that this needs, so then the guard goes last.
func (b *backend) closeFiles() error {
	defer b.files.unregister()
	if b.files.changed() {
		return errors.Join(b.anchor.Close(), b.guard.Close())
	}
	return errors.Join(b.guard.Close(), b.anchor.Close())
}

// beginClosing makes every later check fail, which ends the calls under way. It reports whether this
// is the first time.
func (f *files) beginClosing() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	first := !f.closing
	f.closing = true
	f.lastGood.Store(nil)
	return first
}

// changed reports whether a watched file is gone, also while the handle is closing.
func (f *files) changed() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, err := f.inspect()
	return err != nil
}
