package servers

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKillLeavesNoChildAlive(t *testing.T) {
	s, err := newServer("family", false)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	// Like a busy PostgreSQL, it is starting children as it is killed.
	s.command = []string{"sh", "-c", "for n in $(seq 500); do sleep 5 & done; wait"}
	s.ready = func(context.Context) error {
		for len(children(s.process.Process.Pid)) < 5 && s.running() {
			time.Sleep(time.Millisecond)
		}
		return nil
	}
	for range 20 {
		require.NoError(t, s.Start(t.Context()))
		s.Kill()
		require.Empty(t, workingIn(t, s.dir), "a child outlives Kill")
	}
}

// workingIn lists the processes whose working directory is a folder.
func workingIn(t *testing.T, folder string) []string {
	links, err := filepath.Glob("/proc/[0-9]*/cwd")
	require.NoError(t, err)
	return slices.DeleteFunc(links, func(link string) bool {
		target, _ := os.Readlink(link) // a dead process has none
		return target != folder
	})
}

func TestAPortIsChosenOnce(t *testing.T) {
	address, err := FreeAddress()
	require.NoError(t, err)
	chosen, err := strconv.Atoi(port(address))
	require.NoError(t, err)
	_, err = reserve(chosen)
	assert.Error(t, err, "nothing listens on it, but it is taken")
}

func TestAChosenPortCanBeUsedAtOnceWhileProcessesStart(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var starters sync.WaitGroup
	defer starters.Wait()
	defer stop()
	for range 4 {
		starters.Go(func() {
			for ctx.Err() == nil {
				assert.NoError(t, exec.Command("true").Run())
			}
		})
	}
	for range 300 {
		address, err := FreeAddress()
		require.NoError(t, err)
		listener, err := net.Listen("tcp", address)
		require.NoError(t, err)
		require.NoError(t, listener.Close())
	}
}
