package coordinator_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	_ "github.com/metastore/metastore/backends/postgres"
	"github.com/metastore/metastore/coordinator"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// crowd is a group on the real clock with the default timings. Its members share a process and a few
// connection pools, but nothing else.
type crowd struct {
	b          *testing.B
	stores     []*metastore.Store
	partitions int64
	members    []*peer
	running    sync.WaitGroup
	starts     atomic.Int64
	ends       atomic.Int64
}

type peer struct {
	link     *link
	stop     context.CancelFunc
	handlers atomic.Int64
}

func (c *crowd) join() *peer {
	m := &peer{link: newLink(c.stores[len(c.members)%len(c.stores)], 0)}
	member, err := coordinator.New(metastore.New(m.link), coordinator.Config{ConsumerGroup: "g", Topics: []string{"t"}, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(c.b, err)
	ctx, stop := context.WithCancel(c.b.Context())
	m.stop, c.members = stop, append(c.members, m)
	c.running.Go(func() {
		// A crashed member cannot stop cleanly, so an error is expected.
		_ = member.Run(ctx, func(ctx context.Context, _ *coordinator.Assignment) error {
			c.starts.Add(1)
			m.handlers.Add(1)
			<-ctx.Done()
			m.handlers.Add(-1)
			c.ends.Add(1)
			return nil
		})
	})
	return m
}

func (c *crowd) remove() *peer {
	m := c.members[0]
	c.members = c.members[1:]
	return m
}

func (c *crowd) balanced() bool {
	var total int64
	for _, m := range c.members {
		n := m.handlers.Load()
		if total += n; n < c.partitions/int64(len(c.members)) || n > c.partitions/int64(len(c.members))+1 {
			return false
		}
	}
	return total == c.partitions
}

// measure reports how long balance takes after a change, and returns how many handlers it ended.
func (c *crowd) measure(name string, change func()) (ended int64) {
	began, endsBefore := time.Now(), c.ends.Load()
	change()
	require.Eventually(c.b, c.balanced, 5*time.Minute, 5*time.Millisecond, name)
	c.b.ReportMetric(time.Since(began).Seconds(), name+"-s")
	time.Sleep(3 * time.Second) // any needless move would show by now
	return c.ends.Load() - endsBefore
}

func (c *crowd) calls() (total int64) {
	for _, m := range c.members {
		for _, count := range m.link.calls.Range {
			total += count.(*atomic.Int64).Load()
		}
	}
	return total
}

func liveBytes() float64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

// BenchmarkGroup takes a group on PostgreSQL through a cold start, a minute at rest, a join, a leave
// and a crash. Each size takes over two minutes, so run it with -benchtime 1x.
func BenchmarkGroup(b *testing.B) {
	for _, size := range []struct{ members, partitions int }{{10, 1000}, {10, 10_000}, {100, 10_000}} {
		b.Run(fmt.Sprintf("members=%d/partitions=%d", size.members, size.partitions), func(b *testing.B) {
			for b.Loop() {
				measureGroup(b, size.members, size.partitions)
			}
		})
	}
}

func measureGroup(b *testing.B, members, partitions int) {
	c, dsn := &crowd{b: b, partitions: int64(partitions)}, testenv.Postgres.DSN(b)
	for range 5 {
		c.stores = append(c.stores, testenv.Open(b, dsn))
	}
	_, err := c.stores[0].CreateTopic(b.Context(), metastore.Topic{Name: "t", PartitionCount: int32(partitions)})
	require.NoError(b, err)
	empty := liveBytes()
	c.measure("cold", func() {
		for range members {
			c.join()
		}
	})

	const rest = time.Minute // a whole TTL, so that every periodic call is counted
	calls, starts := c.calls(), c.starts.Load()
	time.Sleep(rest)
	b.ReportMetric(float64(c.calls()-calls)/rest.Seconds(), "calls/s")
	b.ReportMetric(float64(c.starts.Load()-starts), "moved-at-rest")
	b.ReportMetric((liveBytes()-empty)/float64(members)/1024, "KiB/member")

	var newcomer *peer
	b.ReportMetric(float64(c.measure("join", func() { newcomer = c.join() })), "join-moved")
	b.ReportMetric(float64(newcomer.handlers.Load()), "join-share")
	c.measure("leave", func() { c.remove().stop() })
	crashed := c.members[0]
	c.measure("crash", func() { c.remove().link.set(hanging) })

	for _, m := range append(c.members, crashed) {
		m.stop()
	}
	c.running.Wait()
}
