//go:build unix

package acceptance

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator"
	"github.com/metastore/metastore/internal/testing/durable"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func init() { roles["member"] = memberRole }

// report is a line that a member process prints.
type report struct {
	Agent, Event  string
	Partition     int32
	Epoch, Offset int64
}

// memberRole consumes an endless stream until its input closes. It commits only now and then, so a
// hand-over repeats records unless the last commit lands.
func memberRole(args []string) error {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	store, err := metastore.Open(ctx, args[0])
	if err != nil {
		return err
	}
	c, err := coordinator.New(store, coordinator.Config{
		Agent: metastore.AgentInfo{ID: args[1]}, ConsumerGroup: "g", Topics: []string{"t"}, LeaseTTL: 6 * time.Second, PollInterval: 400 * time.Millisecond,
	})
	if err != nil {
		return err
	}
	return c.Run(ctx, func(ctx context.Context, a *coordinator.Assignment) error {
		offset, _, err := a.Committed()
		say := func(event string) {
			line, _ := json.Marshal(report{args[1], event, a.Fence().Partition, a.Fence().Epoch, offset})
			fmt.Println(string(line))
		}
		for ; err == nil && ctx.Err() == nil; time.Sleep(30 * time.Millisecond) {
			say("record")
			if offset++; offset%50 == 0 {
				err = a.Commit(offset, "")
			}
		}
		if a.Held().Err() == nil {
			return cmp.Or(err, a.Commit(offset, ""))
		}
		// A careless handler, which writes although it has been told that the lease is lost.
		stale := metastore.ConsumerOffset{ConsumerGroup: "g", Topic: "t", Partition: a.Fence().Partition, Offset: offset}
		if err = store.CommitOffset(context.Background(), stale, a.Fence()); errors.Is(err, metastore.ErrFenced) {
			say("fenced")
		}
		return err
	})
}

// fleet is a group of member processes, and all that they have printed.
type fleet struct {
	t       *testing.T
	store   *metastore.Store
	members map[string]*testenv.Child
	drained map[string]chan struct{} // closed at the end of a member's output

	mu      sync.Mutex
	reports []report
}

const fleetPartitions = 8

func (f *fleet) start(dsn, name string) {
	child, drained := testenv.Spawn(f.t, "member", dsn, name), make(chan struct{})
	f.members[name], f.drained[name] = child, drained
	go func() {
		defer close(drained)
		for child.Lines.Scan() {
			var r report
			if json.Unmarshal(child.Lines.Bytes(), &r) == nil {
				f.mu.Lock()
				f.reports = append(f.reports, r)
				f.mu.Unlock()
			}
		}
	}()
}

func (f *fleet) printed(event string, lease metastore.PartitionLease) (offsets []int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range f.reports {
		if r.Event == event && r.Partition == lease.Partition && r.Epoch == lease.Epoch {
			offsets = append(offsets, r.Offset)
		}
	}
	return offsets
}

// await waits until the named members, and only they, share the partitions evenly and are at work on
// each. It returns their leases by name.
func (f *fleet) await(names ...string) (owned map[string][]metastore.PartitionLease) {
	require.EventuallyWithT(f.t, func(t *assert.CollectT) {
		leases, err := f.store.ListPartitionLeases(f.t.Context(), metastore.LeaseFilter{})
		require.NoError(t, err)
		owned = map[string][]metastore.PartitionLease{}
		for _, lease := range leases {
			name, _, _ := strings.Cut(lease.LeaderAgentID, "-")
			owned[name] = append(owned[name], lease)
			require.NotEmpty(t, f.printed("record", lease))
		}
		require.Len(t, leases, fleetPartitions)
		require.ElementsMatch(t, names, slices.Collect(maps.Keys(owned)))
		for _, share := range owned {
			require.Less(t, math.Abs(float64(len(share))-fleetPartitions/float64(len(names))), 1.0)
		}
	}, 2*time.Minute, 200*time.Millisecond)
	return owned
}

// freeze stops a process at a moment when it does not hold SQLite's one write lock.
func (f *fleet) freeze(name string) {
	require.Eventually(f.t, func() bool {
		assert.NoError(f.t, f.members[name].Process.Signal(syscall.SIGSTOP))
		time.Sleep(50 * time.Millisecond) // for the signal to arrive
		ctx, cancel := context.WithTimeout(f.t.Context(), time.Second)
		defer cancel()
		if f.store.DeregisterAgent(ctx, "nobody") == nil {
			return true
		}
		assert.NoError(f.t, f.members[name].Process.Signal(syscall.SIGCONT))
		return false
	}, time.Minute, 20*time.Millisecond)
}

func TestProcessesStopCrashAndFreeze(t *testing.T) {
	durable.Each(t, func(t *testing.T, dsn string) {
		t.Parallel()
		f := &fleet{t: t, store: testenv.Open(t, dsn), members: map[string]*testenv.Child{}, drained: map[string]chan struct{}{}}
		_, err := f.store.CreateTopic(t.Context(), metastore.Topic{Name: "t", PartitionCount: fleetPartitions})
		require.NoError(t, err)
		for _, name := range []string{"stays", "stops", "crashes", "freezes"} {
			f.start(dsn, name)
		}
		owned := f.await("stays", "stops", "crashes", "freezes")

		require.NoError(t, f.members["stops"].Input.Close())
		<-f.drained["stops"]
		require.NoError(t, f.members["stops"].Finish())
		after := f.await("stays", "crashes", "freezes")
		for _, lease := range owned["stops"] {
			next := lease
			next.Epoch++
			assert.Equal(t, slices.Max(f.printed("record", lease))+1, slices.Min(f.printed("record", next)), "a clean hand-over repeats and skips nothing")
		}

		f.members["crashes"].Kill()
		f.freeze("freezes")
		f.await("stays")
		require.NoError(t, f.members["freezes"].Process.Signal(syscall.SIGCONT))
		f.await("stays", "freezes")
		for _, lease := range after["freezes"] {
			assert.Eventually(t, func() bool { return len(f.printed("fenced", lease)) > 0 }, time.Minute, 50*time.Millisecond, "the resumed process's commit is fenced")
		}
	})
}
