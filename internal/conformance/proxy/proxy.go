// Package proxy is a TCP proxy on loopback that can hold, lose or cut what passes through it. It
// knows no protocol: it works on chunks, each what one read from a socket returned.
package proxy

import (
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Chunk is data on its way through the proxy. Data is valid only while the Interceptor runs.
type Chunk struct {
	Conn *Conn
	// Reply is true for data from the server, and false for data from the client.
	Reply bool
	Data  []byte
}

// Interceptor sees each chunk before it is forwarded. It may block, which holds up that direction
// of that connection, and it may cut or silence the connection, which loses the chunk.
type Interceptor func(Chunk)

// Proxy forwards loopback connections to a server. It is safe for concurrent use.
type Proxy struct {
	listener    net.Listener
	server      atomic.Pointer[string]
	interceptor atomic.Pointer[Interceptor]

	mu    sync.Mutex
	conns map[*Conn]struct{}
}

// Start starts a proxy in front of a server's host and port.
func Start(server string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, conns: map[*Conn]struct{}{}}
	p.Redirect(server)
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			c := &Conn{client: client}
			p.mu.Lock()
			p.conns[c] = struct{}{}
			p.mu.Unlock()
			go p.serve(c)
		}
	}()
	return p, nil
}

// Address returns the host and port that the proxy listens on.
func (p *Proxy) Address() string { return p.listener.Addr().String() }

// Nowhere is an address that cannot be dialled. A proxy that leads there hangs up on each new connection.
const Nowhere = ""

// Redirect sends new connections to another server, as a change of DNS does. Open ones stay.
func (p *Proxy) Redirect(server string) { p.server.Store(&server) }

// Intercept replaces the interceptor. nil forwards everything.
func (p *Proxy) Intercept(interceptor Interceptor) { p.interceptor.Store(&interceptor) }

// Conns returns the connections that are open on the client's side.
func (p *Proxy) Conns() []*Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.conns))
}

// SilenceAll silences the connections that are open. New ones work.
func (p *Proxy) SilenceAll() {
	for _, c := range p.Conns() {
		c.Silence()
	}
}

// CutAll cuts the connections that are open. New ones work.
func (p *Proxy) CutAll() {
	for _, c := range p.Conns() {
		c.Cut()
	}
}

// Close stops listening, and cuts every connection.
func (p *Proxy) Close() error {
	defer p.CutAll()
	return p.listener.Close()
}

// Conn is one client's connection.
type Conn struct {
	client      net.Conn
	silent, cut atomic.Bool
}

// Silence loses all that either side sends from now on, and tells the client nothing, as a dropped
// route or a forgetful firewall does.
func (c *Conn) Silence() { c.silent.Store(true) }

// Cut closes the connection.
func (c *Conn) Cut() {
	c.cut.Store(true)
	_ = c.client.Close() // it fails only if it is closed already
}

func (p *Proxy) serve(c *Conn) {
	defer func() {
		c.Cut()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, c)
	}()
	server, err := net.DialTimeout("tcp", *p.server.Load(), 10*time.Second)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	go func() {
		if p.relay(c, c.client, server, true); !c.silent.Load() {
			c.Cut()
		}
	}()
	p.relay(c, server, c.client, false)
}

// relay copies one direction of a connection until either side fails.
func (p *Proxy) relay(c *Conn, to, from net.Conn, reply bool) {
	buffer := make([]byte, 64<<10)
	for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
		if intercept := p.interceptor.Load(); intercept != nil && *intercept != nil && !c.silent.Load() {
			(*intercept)(Chunk{Conn: c, Reply: reply, Data: buffer[:n]})
		}
		if c.cut.Load() {
			return
		}
		if c.silent.Load() {
			continue
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
