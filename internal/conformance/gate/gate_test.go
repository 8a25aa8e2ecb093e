package gate

import (
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore/internal/conformance/proxy"
)

func sent(data []byte) proxy.Chunk    { return proxy.Chunk{Data: data} }
func replied(data []byte) proxy.Chunk { return proxy.Chunk{Reply: true, Data: data} }

func filler(size int) []byte { return slices.Repeat([]byte("x"), size) }

func frame(kind byte, size int) []byte {
	return append([]byte{0, 0, byte(size), kind, 0, 0, 0, 0, 1}, filler(size)...)
}

func record(size int) []byte {
	return append([]byte{tlsData, 3, 3, 0, byte(size + tls13Overhead)}, filler(size+tls13Overhead)...)
}

func TestTheSecondRequestIsHeldWhateverComesBeforeIt(t *testing.T) {
	const ping, windowUpdate = 6, 8
	for name, c := range map[string]struct {
		greeting []byte
		first    int
		// chunks ends with the second request.
		chunks []proxy.Chunk
		strays int
	}{
		"InPieces": {filler(1), 100, []proxy.Chunk{sent(filler(70)), sent(filler(30)), replied(filler(5)), replied(filler(5)), sent(filler(9))}, 0},
		"AfterAPoolsPing": {filler(1), 100, []proxy.Chunk{
			sent(filler(12)), replied(filler(5)), sent(filler(102)), replied(filler(5)), sent(filler(9)),
		}, 1},
		"InParallel": {[]byte("PRI * HTTP/2.0"), 100, []proxy.Chunk{sent(frame(dataFrame, 100)), sent(frame(dataFrame, 9))}, 0},
		"AmongHTTP2Chatter": {[]byte("PRI * HTTP/2.0"), 100, []proxy.Chunk{
			sent(frame(ping, 8)), sent(frame(headersFrame, 40)), sent(frame(dataFrame, 100)), replied(frame(ping, 8)), sent(frame(ping, 8)),
			replied(frame(dataFrame, 5)), sent(slices.Concat(frame(windowUpdate, 4), frame(ping, 8))), sent(frame(dataFrame, 9)),
		}, 0},
		"AmongEncryptedChatter": {[]byte("\x16\x03\x01\x02h2"), 100 + tls13Overhead, []proxy.Chunk{
			sent(record(100)), replied(record(pingSize)), sent(record(pingSize)), replied(record(80)), sent(record(pingSize + windowUpdateSize)), sent(record(90)),
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var g Gate
				g.Intercept(sent(c.greeting))
				hold, passed := g.Arm(AtRequest, []int{c.first}), make(chan proxy.Chunk, len(c.chunks))
				go func() {
					for _, chunk := range c.chunks {
						g.Intercept(chunk)
						passed <- chunk
					}
				}()
				synctest.Wait()
				before := len(passed)
				hold.Release()
				synctest.Wait()
				require.Equal(t, len(c.chunks)-1, before)
				require.Len(t, passed, len(c.chunks))
				require.Equal(t, c.strays, hold.Strays())
			})
		})
	}
}
