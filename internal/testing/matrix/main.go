// Command matrix is behind "make test". It starts the servers of the chosen backends, runs go test
// with its own arguments, stops the servers, and says which backends ran.
//
// BACKENDS chooses backends, by default all. METASTORE_TEST_<BACKEND> names a server to use instead
// of starting one, or for etcd its program. A server that cannot be had is a warning, or with
// CI=true a failure.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/metastore/metastore/internal/testing/testenv"
)

const module = "github.com/metastore/metastore"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	rows, err := choose(os.Getenv("BACKENDS"))
	if err != nil {
		return err
	}
	env, stopServers := startServers(ctx, rows)
	defer func() { stopServers() }()
	missing := missingServers(rows, os.Getenv("CI") == "true")
	if len(args) > 0 && args[0] == "exec" { // for benchmarks and the like: any command, beside the servers
		command := child(ctx, env, args[1:]...)
		command.Stdin, command.Stdout = os.Stdin, os.Stdout
		return errors.Join(command.Run(), missing)
	}
	packages, err := packagesFor(ctx, rows)
	if err != nil {
		return err
	}
	results := newResults(os.Stdout)
	goTest := func(env, pass []string) error {
		return results.goTest(child(ctx, env, slices.Concat([]string{"go", "test"}, pass, []string{"-json"})...))
	}
	onServers, apart := passes(args, packages, rows)
	var (
		beside    sync.WaitGroup
		besideErr error
	)
	for i, pass := range onServers {
		if i > 0 { // CockroachDB slows down with every table that has been made.
			stopServers()
			env, stopServers = startServers(ctx, rows)
			missing = cmp.Or(missing, missingServers(rows, os.Getenv("CI") == "true"))
		}
		if env := env; i == len(onServers)-1 { // Its last packages leave a processor idle.
			beside.Go(func() {
				for _, pass := range apart {
					besideErr = errors.Join(besideErr, goTest(env, pass))
				}
			})
		}
		err = errors.Join(err, goTest(env, pass))
	}
	stopServers()
	beside.Wait()
	return errors.Join(err, besideErr, results.summarise(rows), missing)
}

func child(ctx context.Context, env []string, command ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// packagesFor returns everything, or for some backends their own packages and those that test
// across backends. Choosing memory adds the packages that test no backend at all.
func packagesFor(ctx context.Context, chosen []*row) ([]string, error) {
	out, err := exec.CommandContext(ctx, "go", "list", "-f", "{{.ImportPath}} {{.TestImports}} {{.XTestImports}}", "./...").Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	var packages []string
	for line := range strings.Lines(string(out)) {
		name, imports, _ := strings.Cut(line, " ")
		owns := func(r *row) bool { return r.pkg() == name }
		general := withMemory(chosen) || strings.Contains(imports, module+"/internal/testing/")
		if slices.ContainsFunc(chosen, owns) || general && !slices.ContainsFunc(allRows(), owns) {
			packages = append(packages, name)
		}
	}
	return packages, nil
}

func withMemory(chosen []*row) bool { return chosen[0].Name == testenv.Memory.Name }
