package sqlite

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/metastore/metastore/driver"
)

// openFiles holds, for the *files of each handle that has a live file open, the database's fs.FileInfo.
var openFiles sync.Map

// register refuses a database whose files have changed under another handle of this process. SQLite
// gives all of a process's connections one index of the WAL, so this handle would get the stale one.
func (f *files) register() error {
	if len(f.watched) == 0 {
		return nil
	}
	database := f.watched[0].info
	for key, info := range openFiles.Range {
		if other := key.(*files); os.SameFile(info.(fs.FileInfo), database) && other.changed() {
			return driver.Unavailable(errors.New("its files have changed under another handle of this process; close that one first"))
		}
	}
	openFiles.Store(f, database)
	return nil
}

func (f *files) unregister() { openFiles.Delete(f) }

// committed notes a commit of the handle's own, during which the database may have been replaced.
func (f *files) committed() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lost == nil {
		f.walOwnUntil = time.Now()
	}
}

// remedy says what to do about files that have changed. If another database has taken the place of
// the one that was opened, it first tries to move the WAL away, which SQLite would replay onto it.
// The caller holds f.mu.
func (f *files) remedy() string {
	const reopen = "close the store and open it again"
	if f.snapshot || f.walPath == "" {
		return reopen
	}
	// This is not f.path, which may be a link that has been pointed elsewhere.
	path := strings.TrimSuffix(f.walPath, walSuffix)
	database, err := os.Stat(path)
	if err == nil && os.SameFile(database, f.watched[0].info) {
		return reopen
	}
	if err == nil && f.setAside == "" {
		f.setWALAside(path + shmSuffix)
	}
	if f.setAside != "" {
		return fmt.Sprintf("the old database's WAL was moved to %q; %s", f.setAside, reopen)
	}
	was := f.watchedWAL()
	if size, same := glance(f.walPath, was); size == 0 || was != nil && !same {
		return reopen
	}
	return fmt.Sprintf("%s; to restore a backup, first stop every process and remove %q and %q, which would corrupt it",
		reopen, f.walPath, path+shmSuffix)
}

// setWALAside renames the WAL and removes its index, unless it may hold a commit to the new database.
func (f *files) setWALAside(shmPath string) {
	now, err := os.Stat(f.walPath)
	if err != nil || now.Size() == 0 || !os.SameFile(now, f.watchedWAL()) || now.ModTime().After(f.walOwnUntil) {
		return
	}
	aside := f.walPath + ".replaced-" + strconv.FormatInt(time.Now().UnixMilli(), 10)
	if os.Rename(f.walPath, aside) == nil {
		f.setAside = aside
		_ = os.Remove(shmPath) // one that stays is rebuilt once every process has closed it
	}
}
