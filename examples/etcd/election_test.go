package etcd

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"
)

// BenchmarkElection times etcd's own hand-over, for comparison with the coordinator's: from calling
// Resign until a waiting Campaign on another client returns.
func BenchmarkElection(b *testing.B) {
	s := startServer(b)
	leader, next := newElection(b, s), newElection(b, s)
	require.NoError(b, leader.Campaign(b.Context(), ""))
	var gaps []time.Duration
	for b.Loop() {
		var elected time.Time
		won := make(chan error, 1)
		go func() {
			err := next.Campaign(b.Context(), "")
			elected = time.Now()
			won <- err
		}()
		// Campaign does not say when its watch is in place. One that is placed late is served only by
		// etcd's catch-up loop, every 100 ms.
		time.Sleep(150 * time.Millisecond)
		resigned := time.Now()
		require.NoError(b, leader.Resign(b.Context()))
		require.NoError(b, <-won)
		gaps, leader, next = append(gaps, elected.Sub(resigned)), next, leader
	}
	slices.Sort(gaps)
	for unit, quantile := range map[string]float64{"median-ms": 0.5, "p99-ms": 0.99} {
		b.ReportMetric(gaps[int(math.Ceil(quantile*float64(len(gaps))))-1].Seconds()*1000, unit)
	}
	b.ReportMetric(0, "ns/op") // which would be mostly the sleep
}

func newElection(b *testing.B, s *server) *concurrency.Election {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{s.address}, Logger: zap.NewNop()})
	require.NoError(b, err)
	b.Cleanup(func() { assert.NoError(b, client.Close()) })
	session, err := concurrency.NewSession(client)
	require.NoError(b, err)
	b.Cleanup(func() { assert.NoError(b, session.Close()) })
	return concurrency.NewElection(session, "election")
}
