//go:build unix

package sqlite

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

const (
	readAccess  = unix.R_OK
	writeAccess = unix.W_OK
)

// denied reports whether this process is refused an access to a path, without opening it.
func denied(path string, access uint32) bool {
	err := unix.Faccessat(unix.AT_FDCWD, path, access, unix.AT_EACCESS)
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS)
}
