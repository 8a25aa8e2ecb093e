package etcd

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// startCluster starts three members with slow links between them, so that the followers are always a
// little behind. It returns the members' addresses, as a DSN lists them.
func startCluster(t *testing.T) string {
	var listen, advertise, cluster, addresses []string
	for i := range 3 {
		listen = append(listen, freeAddress(t))
		advertise = append(advertise, slowLink(t, listen[i]))
		cluster = append(cluster, fmt.Sprintf("%d=http://%s", i, advertise[i]))
	}
	// With the default of a second, a busy machine causes elections, which fail the writes under way.
	const patience = "--election-timeout=6000"
	var members []*server
	for i := range 3 {
		members = append(members, launchMember(t, fmt.Sprint(i), listen[i], advertise[i], strings.Join(cluster, ","), patience))
	}
	for _, member := range members {
		require.NoError(t, member.await(t.Context()))
		addresses = append(addresses, member.address)
	}
	return strings.Join(addresses, ",")
}

// slowLink returns an address that leads to target, with a delay in each direction.
func slowLink(t *testing.T, target string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, listener.Close()) })
	go func() {
		for {
			from, err := listener.Accept()
			if err != nil {
				return
			}
			to, err := net.Dial("tcp", target)
			if err != nil { // The member has not started yet, and its peer will dial again.
				_ = from.Close()
				continue
			}
			go relay(from, to)
			go relay(to, from)
		}
	}()
	return listener.Addr().String()
}

func relay(from io.Reader, to io.WriteCloser) {
	_, _ = io.Copy(slowWriter{to}, from) // It ends when either member does.
	_ = to.Close()
}

type slowWriter struct{ io.Writer }

func (w slowWriter) Write(p []byte) (int, error) {
	time.Sleep(10 * time.Millisecond)
	return w.Writer.Write(p)
}
