// Package optional is for the callers of abilities that a store may lack.
package optional

import (
	"errors"
	"io/fs"

	"github.com/metastore/metastore"
)

// Missing reports whether a call failed because the backend has no such ability, the store no table for
// it, or the role no grant on that table.
func Missing(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, metastore.ErrIncompatible) || errors.Is(err, fs.ErrPermission)
}
