package servers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
)

// Consul starts a single Consul server.
func Consul(ctx context.Context) (*Server, error) { return ConsulWith(ctx, "") }

// ConsulWith is Consul with more configuration, in HCL.
func ConsulWith(ctx context.Context, hcl string) (*Server, error) {
	s, _, err := consulNode(ctx, 1, "-bootstrap", "-hcl="+hcl)
	if err != nil {
		return nil, err
	}
	return s.boot(ctx, s.command[0], "version")
}

// consulNode returns a server whose Raft timeouts are so many times the shortest.
func consulNode(ctx context.Context, raftMultiplier int, flags ...string) (s *Server, gossip string, err error) {
	bin, err := conda(ctx, "consul=1.7.3")
	if err != nil {
		return nil, "", err
	}
	rpc, rpcErr := FreeAddress()
	gossip, gossipErr := FreeAddress()
	if err := errors.Join(rpcErr, gossipErr); err != nil {
		return nil, "", err
	}
	if s, err = newServer("consul", false); err != nil {
		return nil, "", err
	}
	s.DSN = "consul://" + s.Address + "/metastore"
	s.command = append([]string{filepath.Join(bin, "consul"), "agent", "-server", "-data-dir=data", "-node=node-" + port(s.Address),
		"-bind=127.0.0.1", "-client=127.0.0.1", fmt.Sprintf(`-hcl=disable_update_check=true performance{raft_multiplier=%d}
			limits{http_max_conns_per_client=2000} ports{http=%s server=%s serf_lan=%s serf_wan=-1 dns=-1 grpc=-1}`,
			raftMultiplier, port(s.Address), port(rpc), port(gossip))}, flags...)
	// A consistent read needs a leader, and a session needs the node to be in the catalog, which
	// ACLs may hide.
	s.ready = func(ctx context.Context) error {
		nodes, err := s.get(ctx, "/v1/catalog/nodes?consistent")
		if err == nil && !strings.Contains(nodes, "node-"+port(s.Address)) && !strings.Contains(strings.Join(flags, " "), "acl") {
			return errors.New("the node is not in the catalog yet")
		}
		return err
	}
	return s, gossip, nil
}

func (s *Server) get(ctx context.Context, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.Address+path, nil)
	if err != nil {
		return "", err
	}
	request.Close = true
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", reply.Status, body)
	}
	return string(body), errors.Join(err, reply.Body.Close())
}
