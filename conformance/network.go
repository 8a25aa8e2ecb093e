package conformance

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/conformance/proxy"
)

// network is what a run has found out about the way to its server. Finding out can be slow, so the
// cases share it.
type network struct {
	mu        sync.Mutex
	inProcess *bool
	// refusals says, for each server that was tried, why no proxy can stand in front of it, or "".
	refusals map[string]string
}

const inProcessReason = "the store is in this process, so it has no network"

// probeAgent is registered for a moment, to see where a write goes.
const probeAgent = "conformance-probe"

// probeTimeout ends a probe through which a client cannot connect, and keeps trying.
const probeTimeout = 30 * time.Second

func (h *harness) rewriters() []rewriter {
	if h.cfg.proxyDSN == nil {
		return rewritersOf(h.dsn)
	}
	return list[rewriter](func(via func(string) string) string { return h.cfg.proxyDSN(h.dsn, via) })
}

// proxied starts a proxy in front of the case's server, until the case ends, and returns the DSN that
// leads through it. Where there can be none, p is nil and whyNot is a reason for notChecked.
func (h *harness) proxied() (p *proxy.Proxy, dsn string, whyNot string) {
	h.Helper()
	rewrite, server, whyNot := h.route()
	if whyNot != "" {
		return nil, "", whyNot
	}
	p = h.startProxy(server)
	return p, rewrite.to(p.Address()), ""
}

func (h *harness) startProxy(server string) *proxy.Proxy {
	h.Helper()
	p, err := proxy.Start(server)
	h.ok(err, "the suite can listen on loopback")
	h.mu.Lock()
	defer h.mu.Unlock()
	h.proxies = append(h.proxies, p)
	return p
}

// route returns the first server in the DSN that works through a proxy, and how to replace it.
func (h *harness) route() (rewrite rewriter, server, whyNot string) {
	h.Helper()
	for _, rewrite := range h.rewriters() {
		for _, server := range rewrite.servers() {
			if whyNot = h.refusal(rewrite, server); whyNot == "" {
				return rewrite, server, ""
			}
		}
	}
	switch {
	case whyNot != "":
	case h.cfg.proxyDSN != nil:
		whyNot = "the function given to WithProxyDSN passed no address to via"
	case h.inProcess():
		whyNot = inProcessReason
	default:
		whyNot = "the DSN names no host and port to put a proxy in front of; name both, or use WithProxyDSN"
	}
	return nil, "", whyNot
}

func (h *harness) refusal(rewrite rewriter, server string) string {
	h.Helper()
	n := h.cfg.network
	n.mu.Lock()
	defer n.mu.Unlock()
	whyNot, tried := n.refusals[server]
	if !tried {
		if err := h.probe(rewrite, server); err != nil {
			h.ok(h.ctx.Err(), "the store answers through a proxy")
			whyNot = err.Error()
		}
		if n.refusals == nil {
			n.refusals = map[string]string{}
		}
		n.refusals[server] = whyNot
	}
	return whyNot
}

// probe returns nil if a handle opens through a proxy, sends each of several writes through it, and
// reaches the case's store.
func (h *harness) probe(rewrite rewriter, server string) error {
	h.Helper()
	p := h.startProxy(server)
	defer func() { _ = p.Close() }() // it fails only if it is closed already
	var requests atomic.Int64
	p.Intercept(func(c proxy.Chunk) {
		if !c.Reply {
			requests.Add(1)
		}
	})
	direct := h.open(metastore.WithClock(h.now))
	defer h.close(direct)
	ctx, cancel := context.WithTimeout(h.ctx, probeTimeout)
	defer cancel()
	s, err := metastore.Open(ctx, rewrite.to(p.Address()), metastore.WithClock(h.now))
	if err != nil {
		return fmt.Errorf("the store does not open through a proxy, as when TLS checks the server's name (see WithProxyDSN): %w", err)
	}
	defer h.close(s)
	defer func() { _ = direct.DeregisterAgent(h.ctx, probeAgent) }() // other cases judge this call
	for i := range 4 {
		before := requests.Load()
		if err := s.RegisterAgent(ctx, metastore.AgentInfo{ID: probeAgent, AgentGroup: fmt.Sprint(i)}); err != nil {
			return fmt.Errorf("calls fail through a proxy, as when TLS checks the server's name (see WithProxyDSN): %w", err)
		}
		if requests.Load() == before {
			return errors.New("calls go around a proxy at the DSN's address, as when the client discovers other addresses (see WithProxyDSN)")
		}
	}
	if _, err := direct.GetAgent(ctx, probeAgent); errors.Is(err, metastore.ErrNotFound) {
		return errors.New("a write through a proxy is not seen without it, as when the address is part of the store's name (see WithProxyDSN)")
	}
	return nil
}

// inProcess reports whether the store is in this process: the DSN names no server, and a new handle
// neither dials one nor keeps a goroutine that reads from one.
func (h *harness) inProcess() bool {
	h.Helper()
	if len(h.rewriters()) > 0 {
		return false
	}
	n := h.cfg.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.inProcess == nil {
		var dialled atomic.Bool
		// The net package reports to this trace too, whatever the protocol.
		ctx := httptrace.WithClientTrace(h.ctx, &httptrace.ClientTrace{
			GetConn:      func(string) { dialled.Store(true) },
			ConnectStart: func(string, string) { dialled.Store(true) },
		})
		label := newLabel()
		label.do(ctx, func(ctx context.Context) {
			s, err := metastore.Open(ctx, h.dsn, metastore.WithClock(h.now))
			h.ok(err, "the store opens, however many handles it has")
			defer h.close(s)
			_, _ = s.GetAgent(ctx, probeAgent) // only the way it takes matters
			n.inProcess = new(!dialled.Load() && !label.usesNetwork())
		})
	}
	return *n.inProcess
}
