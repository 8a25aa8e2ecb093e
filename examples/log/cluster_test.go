//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// fullSize is true for "make chaos".
var fullSize = os.Getenv("METASTORE_TEST_CHAOS") == "full"

func TestMain(m *testing.M) {
	testenv.Roles{"agent": playAgent}.Play()
	if len(os.Args) > 1 && os.Args[1] == "agent" { // The demo starts its own program.
		os.Exit(run(os.Args[1:], metastore.WithObserver(testenv.PatientLeave{})))
	}
	m.Run()
}

// playAgent is an agent that takes traps on its standard input, and stops when that is closed.
func playAgent(args []string) error {
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stdout, nil)))
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	var traps trapper
	go func() { traps.follow(os.Stdin); stop() }()
	return runAgent(ctx, args, os.Stdout, metastore.WithObserver(&traps))
}

const partitions = 3

// cluster is a log whose agents are processes. It can be stopped and started again on another store,
// with the same folder, while a load goes on.
type cluster struct {
	t   *testing.T
	dir string
	// dsn and store are those of the last start.
	dsn   string
	store *metastore.Store

	mu      sync.Mutex
	agents  []*process
	started int
	output  []string
}

type process struct {
	*testenv.Child
	name, address string
	// events has the lines of its output that are not its log.
	events chan string
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, dir: t.TempDir()}
	t.Cleanup(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if t.Failed() {
			t.Log("the agents' last output:\n" + strings.Join(c.output[max(0, len(c.output)-100):], "\n"))
		}
	})
	return c
}

// start runs agents on a store. The first makes the topic, if that is missing.
func (c *cluster) start(dsn string, agents int) {
	c.dsn, c.store = dsn, testenv.Open(c.t, dsn)
	for range agents {
		c.add()
	}
}

// slow reports whether a store's server is one that takes seconds to answer on a loaded machine. Under a
// session that short nobody could lead, so it gets a longer one, and less load.
func slow(store *metastore.Store) bool {
	return store.Backend() == "dynamodb" || store.Backend() == "cockroach"
}

func sessionFor(store *metastore.Store) time.Duration {
	if slow(store) {
		return 8 * time.Second
	}
	return 3 * time.Second
}

func (c *cluster) add() {
	c.started++
	p := &process{name: fmt.Sprint("agent", c.started), events: make(chan string, 16)}
	p.Child = testenv.Spawn(c.t, "agent", "-dsn", c.dsn, "-dir", c.dir, "-topic", topic, "-partitions", fmt.Sprint(partitions),
		"-name", p.name, "-session", sessionFor(c.store).String(), "-compact-every", (sessionFor(c.store) / 4).String())
	go func() {
		defer close(p.events)
		for p.Lines.Scan() {
			line := p.Lines.Text()
			c.mu.Lock()
			c.output = append(c.output, p.name+": "+line)
			c.mu.Unlock()
			if !strings.HasPrefix(line, "time=") {
				p.events <- line
			}
		}
	}()
	p.address = c.await(p, "listening on ")
	c.mu.Lock()
	defer c.mu.Unlock()
	c.agents = append(c.agents, p)
}

// await returns what follows a prefix in an agent's next event.
func (c *cluster) await(p *process, prefix string) string {
	c.t.Helper()
	select {
	case line, open := <-p.events:
		if !open {
			c.t.Fatalf("%s has exited: %v", p.name, p.Finish())
		}
		rest, found := strings.CutPrefix(line, prefix)
		require.True(c.t, found, "%s said %q, not %q", p.name, line, prefix)
		return rest
	case <-time.After(patience):
		c.t.Fatalf("%s did not say %q", p.name, prefix)
		return ""
	}
}

// kill is kill -9.
func (c *cluster) kill(p *process) {
	p.Kill()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.agents = slices.DeleteFunc(c.agents, func(other *process) bool { return other == p })
}

// stop ends every agent with SIGTERM, and requires that they exit cleanly and leave no lease.
func (c *cluster) stop() {
	c.t.Helper()
	c.mu.Lock()
	stopping := c.agents
	c.agents = nil
	c.mu.Unlock()
	for _, p := range stopping {
		require.NoError(c.t, p.Process.Signal(syscall.SIGTERM))
	}
	for _, p := range stopping {
		require.NoError(c.t, p.Finish())
	}
	leases, err := c.store.ListPartitionLeases(c.t.Context(), metastore.LeaseFilter{Topic: topic})
	require.NoError(c.t, err)
	require.Empty(c.t, leases)
}

// addresses is a client's view of the cluster, frozen agents included.
func (c *cluster) addresses() (list []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.agents {
		list = append(list, p.address)
	}
	return list
}

// ledWithout returns nil once every partition has a leader, and p is none of them.
func (c *cluster) ledWithout(ctx context.Context, p *process) error {
	leases, err := c.store.ListPartitionLeases(ctx, metastore.LeaseFilter{Topic: topic})
	if err != nil {
		return err
	}
	if slices.ContainsFunc(leases, func(l metastore.PartitionLease) bool { return strings.HasPrefix(l.LeaderAgentID, p.name+"-") }) {
		return errors.New(p.name + " still leads a partition")
	}
	if len(leases) < partitions {
		return errors.New("a partition has no leader")
	}
	return nil
}
