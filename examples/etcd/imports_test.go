package etcd

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This module's path is under metastore's, so Go would let it import what a copy of it could not.
func TestOnlyPublicPackagesAreImported(t *testing.T) {
	const root = "github.com/metastore/metastore"
	used := map[string]bool{}
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			if name, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), root); ours {
				used[name] = true
			}
		}
		return nil
	}))
	assert.Equal(t, map[string]bool{"": true, "/driver": true, "/conformance": true, "/cli": true, "/examples/etcd": true}, used)
}
