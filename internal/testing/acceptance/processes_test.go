package acceptance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/durable"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// roles are added to by the files of the systems that have signals.
var roles = testenv.Roles{"open": openRole, "race": raceRole}

func TestMain(m *testing.M) {
	roles.Play()
	m.Run()
}

// openTogether says that the process is up, and opens the store once its input closes.
func openTogether(dsn, agent string) (*metastore.Store, error) {
	fmt.Println("ready")
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return nil, err
	}
	store, err := metastore.Open(context.Background(), dsn)
	if err != nil {
		return nil, err
	}
	return store, store.RegisterAgent(context.Background(), metastore.AgentInfo{ID: agent})
}

func openRole(args []string) error {
	_, err := openTogether(args[0], args[1])
	return err
}

// raceRole wins the lease ten times, printing each epoch.
func raceRole(args []string) error {
	ctx := context.Background()
	store, err := openTogether(args[0], args[1])
	for wins := 0; err == nil && wins < 10; {
		var lease metastore.PartitionLease
		lease, err = store.AcquirePartitionLease(ctx, metastore.LeaseKey{Topic: "orders", Partition: 1}, args[1], time.Hour)
		if errors.Is(err, metastore.ErrConflict) {
			err = nil
		} else if err == nil {
			wins++
			fmt.Println(lease.Epoch)
			err = errors.Join(store.UpdateHighWatermark(ctx, "orders", 1, lease.Epoch, lease.Fence()), store.ReleasePartitionLease(ctx, lease))
		}
	}
	return err
}

func startTogether(t *testing.T, count int, role, dsn string) []*testenv.Child {
	children := make([]*testenv.Child, count)
	for i := range children {
		children[i] = testenv.Spawn(t, role, dsn, strconv.Itoa(i))
	}
	for _, child := range children {
		require.True(t, child.Lines.Scan())
	}
	for _, child := range children {
		require.NoError(t, child.Input.Close())
	}
	return children
}

func TestSixteenProcessesOpenAnEmptyStore(t *testing.T) {
	durable.Each(t, func(t *testing.T, dsn string) {
		for _, child := range startTogether(t, 16, "open", dsn) {
			assert.NoError(t, child.Finish())
		}
		agents, err := testenv.Open(t, dsn).ListAgents(t.Context(), metastore.AgentFilter{IncludeStale: true})
		require.NoError(t, err)
		assert.Len(t, agents, 16)
	})
}

func TestRacingProcessesMeetOnlyTypedConflicts(t *testing.T) {
	durable.Each(t, func(t *testing.T, dsn string) {
		testenv.Fill(t, testenv.Open(t, dsn), "orders")
		epochs := map[string]bool{}
		for _, child := range startTogether(t, 4, "race", dsn) {
			for child.Lines.Scan() {
				epochs[child.Lines.Text()] = true
			}
			assert.NoError(t, child.Finish())
		}
		assert.Len(t, epochs, 40, "each win has an epoch of its own")
	})
}
