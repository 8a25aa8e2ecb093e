package servers

import (
	"context"
	"path/filepath"
)

// Etcd installs etcd, and returns the program's path and its version. The tests of examples/etcd
// start it themselves, because they restart it and may not import this package.
func Etcd(ctx context.Context) (path, version string, err error) {
	const pinned = "3.4.16"
	bin, err := conda(ctx, "etcd="+pinned)
	if err != nil {
		return "", "", err
	}
	return filepath.Join(bin, "etcd"), pinned, nil
}
