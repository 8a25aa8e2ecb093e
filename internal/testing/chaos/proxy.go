// Package chaos runs the history workload under faults. docs/faults.md gives the method.
package chaos

import (
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Fault is what a Proxy does to a request.
type Fault string

// The faults.
const (
	Delay     Fault = "delay"
	Cut       Fault = "cut"
	BlackHole Fault = "black-hole"
	DropReply Fault = "drop-reply"
)

// Proxy forwards loopback connections to a server, and spoils some requests while Armed.
type Proxy struct {
	net.Listener
	Armed atomic.Bool
	// Struck counts the faults, and Open the connections that clients have not closed.
	Struck, Open atomic.Int64

	fault Fault
	mu    sync.Mutex
	dice  *rand.Rand
	wait  int // requests until the next fault
}

// NewProxy starts a proxy in front of a server's address.
func NewProxy(server string, fault Fault, seed uint64) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{Listener: listener, fault: fault, dice: rand.New(rand.NewPCG(seed, 0)), wait: 10}
	go func() {
		for client, err := p.Accept(); err == nil; client, err = p.Accept() {
			p.Open.Add(1)
			go p.serve(client, server)
		}
	}()
	return p, nil
}

func (p *Proxy) roll() (Fault, time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.Armed.Load() {
		return "", 0
	}
	if p.wait--; p.wait > 0 {
		return "", 0
	}
	p.wait = 5 + p.dice.IntN(40)
	p.Struck.Add(1)
	return p.fault, time.Duration(p.dice.IntN(200)) * time.Millisecond
}

func (p *Proxy) serve(client net.Conn, address string) {
	defer p.Open.Add(-1)
	defer func() { _ = client.Close() }()
	server, err := net.DialTimeout("tcp", address, 10*time.Second)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	var dropping atomic.Bool
	go func() {
		relay(client, server, func() bool { return !dropping.Load() })
		_ = client.Close()
	}()
	relay(server, client, func() bool {
		switch fault, pause := p.roll(); fault {
		case Delay:
			time.Sleep(pause)
		case Cut:
			return false
		case BlackHole:
			_, _ = io.Copy(io.Discard, client) // until the client gives up
			return false
		case DropReply:
			dropping.Store(true)
		}
		return true
	})
}

// relay copies until either side fails or pass refuses what was read.
func relay(to, from net.Conn, pass func() bool) {
	buffer := make([]byte, 64<<10)
	for n, err := from.Read(buffer); err == nil && pass(); n, err = from.Read(buffer) {
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
