package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/metastore/metastore/internal/servers"
	"github.com/metastore/metastore/internal/testenv"
)

// row is a backend in one run.
type row struct {
	testenv.Backend
	// folder and suite locate its conformance test.
	folder, suite string
	start         func(context.Context) (*servers.Server, error)

	server  string // what it ran on
	missing error  // why it had no server
}

func allRows() []*row {
	const suite = "TestConformance"
	return []*row{
		{Backend: testenv.Memory, folder: "memory", suite: suite},
		{Backend: testenv.SQLite, folder: "sqlite", suite: suite},
		{Backend: testenv.Postgres, folder: "postgres", suite: suite, start: servers.Postgres},
	}
}

func (r *row) pkg() string { return module + "/backends/" + r.folder }

func names(rows []*row) string {
	var list []string
	for _, r := range rows {
		list = append(list, r.Name)
	}
	return strings.Join(list, ",")
}

// choose reads a list of backends, separated by commas or spaces. An empty one means all.
func choose(list string) ([]*row, error) {
	rows := allRows()
	wanted := strings.Fields(strings.ReplaceAll(strings.ToLower(list), ",", " "))
	for _, name := range wanted {
		if !slices.ContainsFunc(rows, func(r *row) bool { return r.Name == name }) {
			return nil, fmt.Errorf("BACKENDS has the unknown backend %q (known: %s)", name, names(rows))
		}
	}
	return slices.DeleteFunc(rows, func(r *row) bool { return len(wanted) > 0 && !slices.Contains(wanted, r.Name) }), nil
}

// startServers returns the variables that point tests at the rows' servers, and a way to stop them.
func startServers(ctx context.Context, rows []*row) (env []string, stop func()) {
	var started []*servers.Server
	var ours []*row
	for _, r := range rows {
		switch {
		case !r.NeedsServer:
			r.server = "in process"
		case os.Getenv(r.Variable()) != "":
			r.server = "from " + r.Variable()
		default:
			server, err := r.start(ctx)
			if r.missing = err; err != nil {
				fmt.Fprintf(os.Stderr, "\n!!!!!!!! %s WILL NOT BE TESTED: %v\n!!!!!!!! Install it, or name a server in %s.\n\n", r.Name, err, r.Variable())
				continue
			}
			fmt.Fprintf(os.Stderr, "started %s %s on %s\n", r.Name, server.Version, server.Address)
			r.server, started, ours = server.Version, append(started, server), append(ours, r)
			env = append(env, r.Variable()+"="+server.DSN)
		}
	}
	env = append(env, testenv.SelectedVariable+"="+names(rows), testenv.SpawnVariable+"="+names(ours))
	return env, sync.OnceFunc(func() {
		for _, server := range started {
			if err := server.Close(); err != nil {
				fmt.Fprintln(os.Stderr, "stopping a server:", err)
			}
		}
	})
}

func missingServers(rows []*row, required bool) error {
	missing := slices.DeleteFunc(slices.Clone(rows), func(r *row) bool { return r.missing == nil })
	if !required || len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("CI=true needs every server, and these could not be had: %s", names(missing))
}
