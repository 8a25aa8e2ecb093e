package gate

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/metastore/metastore/internal/conformance/proxy"
)

// Meter tells requests and replies from a protocol's chatter. It must see every connection from its
// start. The zero Meter is ready, and safe for concurrent use.
type Meter struct {
	mu       sync.Mutex
	framings map[*proxy.Conn]framing
}

// Payload returns how many of a chunk's bytes belong to a request or a reply.
func (m *Meter) Payload(c proxy.Chunk) int { return m.framingFor(c).payload(c.Data) }

func (m *Meter) framingFor(c proxy.Chunk) framing {
	m.mu.Lock()
	defer m.mu.Unlock()
	f, seen := m.framings[c.Conn]
	if !seen {
		if m.framings == nil {
			m.framings = map[*proxy.Conn]framing{}
		}
		f = framingOf(c.Data)
		m.framings[c.Conn] = f
	}
	return f
}

// framing is how a connection's chunks are told from chatter. Only HTTP/2 needs it: either side
// sends pings and window updates when it likes, and they are neither requests nor replies.
type framing int

const (
	opaque framing = iota
	http2
	// http2OverTLS is a TLS connection whose client offered HTTP/2.
	http2OverTLS
)

const (
	tlsHandshake, tlsData = 22, 23
	tlsHeaderSize         = 5
	// The bytes that encryption adds to a record, in TLS 1.3 and with the AES-GCM of TLS 1.2.
	tls13Overhead, tls12Overhead = 17, 24

	frameHeaderSize            = 9
	dataFrame, headersFrame    = 0, 1
	endStream                  = 1
	pingSize, windowUpdateSize = 17, 13
)

// framingOf goes by the first chunk of a connection.
func framingOf(first []byte) framing {
	// A server may send its SETTINGS frame before the client's preface has come.
	settings := len(first) >= frameHeaderSize && first[0] == 0 && first[1] == 0 && first[2]%6 == 0 &&
		bytes.Equal(first[3:frameHeaderSize], []byte{4, 0, 0, 0, 0, 0})
	switch {
	case settings || bytes.HasPrefix(first, []byte("PRI * HTTP/2.0")):
		return http2
	case first[0] == tlsHandshake && bytes.Contains(first, []byte("\x02h2")):
		return http2OverTLS
	}
	return opaque
}

// payload returns how many of a chunk's bytes belong to a request or a reply. A chunk that is not
// made of whole frames counts in full.
func (f framing) payload(chunk []byte) int {
	if f == opaque {
		return len(chunk)
	}
	next := nextFrame
	if f == http2OverTLS {
		next = nextRecord
	}
	total := 0
	for rest := chunk; len(rest) > 0; {
		size, payload := next(rest)
		if size == 0 || size > len(rest) {
			return len(chunk)
		}
		total, rest = total+payload, rest[size:]
	}
	return total
}

// nextFrame measures the HTTP/2 frame that data starts with. Headers shrink as a connection ages,
// so they count for 1, and only where no data follows them.
func nextFrame(data []byte) (size, payload int) {
	if len(data) < frameHeaderSize {
		return 0, 0
	}
	length := int(binary.BigEndian.Uint32(data) >> 8)
	switch kind, flags := data[3], data[4]; {
	case kind == dataFrame:
		payload = length
	case kind == headersFrame && flags&endStream != 0:
		payload = 1
	}
	return frameHeaderSize + length, payload
}

// nextRecord measures the TLS record that data starts with. It knows chatter by its size: up to two
// pings and two window updates.
func nextRecord(data []byte) (size, payload int) {
	if len(data) < tlsHeaderSize || data[0] != tlsData {
		return 0, 0
	}
	length := int(binary.BigEndian.Uint16(data[3:]))
	for pings := range 3 {
		for updates := range 3 {
			if slices.Contains([]int{tls13Overhead, tls12Overhead}, length-pings*pingSize-updates*windowUpdateSize) {
				return tlsHeaderSize + length, 0
			}
		}
	}
	return tlsHeaderSize + length, length
}
