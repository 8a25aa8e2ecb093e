package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// toolsDir is where programs are installed: .tools in the checkout, or METASTORE_TOOLS.
func toolsDir(ctx context.Context) (string, error) {
	if dir := os.Getenv("METASTORE_TOOLS"); dir != "" {
		return filepath.Abs(dir)
	}
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/metastore/metastore").Output()
	if err != nil {
		return "", fmt.Errorf("finding the checkout: %w", err)
	}
	return filepath.Join(strings.TrimSpace(string(root)), ".tools"), nil
}

// install fills a tool's folder once, and returns it. A marker tells a finished install from an
// interrupted one.
func install(ctx context.Context, name string, fill func(dir string) error) (string, error) {
	tools, err := toolsDir(ctx)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(tools, name)
	marker := filepath.Join(dir, ".installed")
	if _, err := os.Stat(marker); err == nil {
		return dir, nil
	}
	fmt.Fprintf(os.Stderr, "installing %s into %s\n", name, tools)
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(tools, 0o755)); err != nil {
		return "", err
	}
	if err := fill(dir); err != nil {
		return "", fmt.Errorf("installing %s: %w", name, err)
	}
	return dir, os.WriteFile(marker, nil, 0o644)
}

// conda installs pinned conda-forge packages, and returns the folder of their programs.
func conda(ctx context.Context, packages ...string) (string, error) {
	dir, err := install(ctx, strings.ReplaceAll(packages[0], "=", "-"), func(dir string) error {
		if _, err := exec.LookPath("micromamba"); err != nil {
			return errors.New("micromamba is not on PATH")
		}
		args := append([]string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}, packages...)
		if out, err := exec.CommandContext(ctx, "micromamba", args...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w\n%s", err, out)
		}
		return nil
	})
	return filepath.Join(dir, "bin"), err
}

// debian unpacks a package of Debian or Ubuntu, with those of its dependencies that match a pattern, and
// returns the folder that stands for "/". That needs no root and starts no service.
func debian(ctx context.Context, name, dependencies string) (string, error) {
	return install(ctx, name, func(dir string) error {
		if _, err := exec.LookPath("apt-get"); err != nil {
			return fmt.Errorf("%s is not on PATH", name)
		}
		const script = `set -e; mkdir "$1"; cd "$1"; mkdir -p lists/partial
apt="-qq -o Dir::State::Lists=$1/lists -o Dir::Cache=$1/lists -o APT::Sandbox::User=$(id -un)"
apt-get $apt update
apt-get $apt download "$2" $(apt-cache $apt depends "$2" | grep -Eo "$3")
for deb in *.deb; do dpkg-deb -x "$deb" .; done
rm -r lists *.deb`
		if out, err := exec.CommandContext(ctx, "sh", "-c", script, "sh", dir, name, dependencies).CombinedOutput(); err != nil {
			return fmt.Errorf("%w\n%s", err, out)
		}
		return nil
	})
}
