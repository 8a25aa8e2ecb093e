//go:build unix

package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
)

const producersPerPartition = 2

// load is producers and a tailing reader on each partition. They repeat a request until it is answered,
// also while the cluster is stopped, and any answer but 200 or 503 fails the test.
type load struct {
	*cluster
	client    client
	pause     time.Duration // between a producer's requests
	finishing atomic.Bool
	producers sync.WaitGroup

	seenMu       sync.Mutex
	acknowledged [partitions][]record
	tailed       [partitions][]record
	failure      error
}

// startLoad needs the cluster to have been started, and its log to be empty.
func startLoad(c *cluster) *load {
	l := startProducers(c)
	var readers sync.WaitGroup
	for partition := range int32(partitions) {
		readers.Go(func() { l.tail(c.t.Context(), partition) })
	}
	c.t.Cleanup(readers.Wait)
	return l
}

func startProducers(c *cluster) *load {
	l := &load{cluster: c, client: c.addresses, pause: 200 * time.Millisecond}
	switch {
	case slow(c.store) && fullSize:
		l.pause = 500 * time.Millisecond
	case slow(c.store):
		l.pause = time.Second
	case fullSize:
		l.pause = 20 * time.Millisecond
	}
	for partition := range int32(partitions) {
		for i := range producersPerPartition {
			l.producers.Go(func() { l.produce(c.t.Context(), partition, fmt.Sprint("producer", i)) })
		}
	}
	c.t.Cleanup(l.producers.Wait)
	return l
}

func (l *load) produce(ctx context.Context, partition int32, name string) {
	for sequence := int64(0); !l.finishing.Load() && sleep(ctx, l.pause) == nil; sequence++ {
		sent := record{Producer: name, Sequence: sequence, Value: rand.Text()}
		stored, err := l.client.produce(ctx, partition, sent)
		sent.Offset = stored.Offset
		if !l.note(&l.acknowledged[partition], err, sent) {
			return
		}
	}
}

func (l *load) tail(ctx context.Context, partition int32) {
	for offset := int64(0); sleep(ctx, 2*l.pause) == nil; {
		records, err := l.client.fetch(ctx, partition, offset, time.Second)
		if offset += int64(len(records)); !l.note(&l.tailed[partition], err, records...) {
			return
		}
	}
}

func (l *load) note(list *[]record, err error, records ...record) bool {
	l.seenMu.Lock()
	defer l.seenMu.Unlock()
	if err == nil {
		*list = append(*list, records...)
	} else if l.failure == nil {
		l.failure = err
	}
	return err == nil
}

// seen returns what has been acknowledged and tailed so far, and ends the test if a client has failed.
func (l *load) seen() (acknowledged, tailed [partitions][]record) {
	l.t.Helper()
	l.seenMu.Lock()
	defer l.seenMu.Unlock()
	require.NoError(l.t, l.failure)
	return l.acknowledged, l.tailed
}

// awaitProgress waits until each partition has taken a record that was sent after the call.
func (l *load) awaitProgress() {
	l.t.Helper()
	earlier, _ := l.seen()
	eventually(l.t, func(context.Context) error {
		now, _ := l.seen()
		for partition := range partitions {
			if len(now[partition]) <= len(earlier[partition])+producersPerPartition {
				return fmt.Errorf("partition %d is stuck at %d records", partition, len(now[partition]))
			}
		}
		return nil
	})
}

// stopProducers waits until each producer's last record is acknowledged.
func (l *load) stopProducers() {
	l.t.Helper()
	l.finishing.Store(true)
	finished := make(chan struct{})
	go func() { l.producers.Wait(); close(finished) }()
	select {
	case <-finished:
	case <-time.After(patience):
		l.t.Fatal("a producer is stuck")
	}
}

// finish stops the producers. It then requires that the tailing readers saw, and a new reader finds,
// exactly the acknowledged records, at their offsets and in each producer's order.
func (l *load) finish() (records int) {
	l.t.Helper()
	l.stopProducers()
	ctx, cancel := context.WithTimeout(l.t.Context(), patience)
	defer cancel()
	acknowledged, _ := l.seen()
	for partition, want := range acknowledged {
		want = slices.SortedFunc(slices.Values(want), func(a, b record) int { return int(a.Offset - b.Offset) })
		next := map[string]int64{}
		for i, r := range want {
			require.EqualValues(l.t, i, r.Offset, "partition %d has a gap, or gave an offset twice", partition)
			require.Equal(l.t, next[r.Producer], r.Sequence, "partition %d is out of order at offset %d", partition, i)
			next[r.Producer]++
		}
		var found []record
		for more := true; more; {
			page, err := l.client.fetch(ctx, int32(partition), int64(len(found)), 0)
			require.NoError(l.t, err)
			found, more = append(found, page...), len(page) > 0
		}
		require.Equal(l.t, want, found, "partition %d, read from the start", partition)
		var tailed [partitions][]record
		eventually(l.t, func(context.Context) error {
			if _, tailed = l.seen(); len(tailed[partition]) < len(want) {
				return fmt.Errorf("the tail of partition %d is stuck at %d of %d", partition, len(tailed[partition]), len(want))
			}
			return nil
		})
		require.Equal(l.t, want, tailed[partition], "partition %d, as tailed", partition)
		records += len(want)
	}
	return records
}
