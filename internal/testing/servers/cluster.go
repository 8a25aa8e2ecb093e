package servers

import (
	"context"
	"errors"
	"net/url"
	"strings"
)

// Cluster is three nodes on loopback.
type Cluster struct {
	Nodes []*Server
	// leads reports whether a node leads the data of the store that a DSN names.
	leads func(ctx context.Context, node *Server, dsn string) (bool, error)
	// whole is nil once the cluster can lose any node.
	whole func(ctx context.Context, node *Server) error
}

const clusterSize = 3

// ConsulCluster starts three Consul servers.
func ConsulCluster(ctx context.Context) (*Cluster, error) {
	c := &Cluster{
		leads: func(ctx context.Context, node *Server, _ string) (bool, error) {
			self, err := node.get(ctx, "/v1/agent/self")
			return strings.Contains(self, `"state":"Leader"`), err
		},
		whole: func(ctx context.Context, node *Server) error {
			health, err := node.get(ctx, "/v1/operator/autopilot/health")
			if err == nil && !strings.Contains(health, `"FailureTolerance":1`) {
				err = errors.New("not every server is a healthy voter yet")
			}
			return err
		},
	}
	// At 1, a leader that stalls for half a second steps down, and the writes under way fail.
	const raftMultiplier = 3
	var joins []string
	for range clusterSize {
		node, gossip, err := consulNode(ctx, raftMultiplier, "-bootstrap-expect=3", "-retry-interval=200ms", `-hcl=autopilot{cleanup_dead_servers=false server_stabilization_time="1s"}`)
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
		c.Nodes, joins = append(c.Nodes, node), append(joins, "-retry-join="+gossip)
	}
	return c.boot(ctx, joins, func() error { return nil })
}

// CockroachCluster starts three CockroachDB nodes.
func CockroachCluster(ctx context.Context) (*Cluster, error) {
	c := &Cluster{
		leads: func(ctx context.Context, node *Server, dsn string) (bool, error) {
			store, err := url.Parse(dsn)
			if err != nil {
				return false, err
			}
			return querySQL[bool](ctx, node.DSN, `SELECT count(*) > 0 FROM crdb_internal.ranges WHERE database_name = '`+store.Path[1:]+`'
				AND table_name = 'partition_leases' AND lease_holder IN (SELECT store_id FROM crdb_internal.kv_store_status
				WHERE node_id = (SELECT max(node_id) FROM crdb_internal.node_build_info))`)
		},
		whole: func(ctx context.Context, node *Server) error {
			replicated, err := querySQL[bool](ctx, node.DSN, `SELECT min(array_length(replicas, 1)) >= 3 FROM crdb_internal.ranges_no_leases`)
			if err == nil && !replicated {
				err = errors.New("not every range has three replicas yet")
			}
			return err
		},
	}
	var addresses []string
	for range clusterSize {
		node, err := cockroachNode(ctx, "start")
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
		node.env = append(node.env, "COCKROACH_SCAN_MAX_IDLE_TIME=100ms") // replicates sooner
		c.Nodes, addresses = append(c.Nodes, node), append(addresses, node.Address)
	}
	return c.boot(ctx, []string{"--join=" + strings.Join(addresses, ",")}, func() error {
		first := c.Nodes[0]
		return first.awaitThat(ctx, func(ctx context.Context) error {
			_, err := first.run(ctx, first.command[0], "init", "--insecure", "--host="+first.Address)
			if err != nil && strings.Contains(err.Error(), "already been initialized") {
				return nil
			}
			return err
		})
	})
}

func (c *Cluster) boot(ctx context.Context, joins []string, initialise func() error) (_ *Cluster, err error) {
	for _, node := range c.Nodes {
		node.command = append(node.command, joins...)
		err = errors.Join(err, node.launch())
	}
	if err == nil {
		err = initialise()
	}
	if err == nil {
		err = c.AwaitWhole(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// AwaitWhole waits until every node answers and the cluster can lose any one.
func (c *Cluster) AwaitWhole(ctx context.Context) error {
	for _, node := range c.Nodes {
		if err := node.awaitThat(ctx, node.ready); err != nil {
			return err
		}
	}
	return c.Nodes[0].awaitThat(ctx, func(ctx context.Context) error { return c.whole(ctx, c.Nodes[0]) })
}

// Leader returns the Raft leader, or on CockroachDB the leaseholder of a store's leases.
func (c *Cluster) Leader(ctx context.Context, dsn string) (leader *Server, err error) {
	err = c.Nodes[0].awaitThat(ctx, func(ctx context.Context) error {
		for _, leader = range c.Nodes {
			if leads, err := c.leads(ctx, leader, dsn); leads || err != nil {
				return err
			}
		}
		return errors.New("no node leads")
	})
	return leader, err
}

// Close stops the nodes and removes their data.
func (c *Cluster) Close() (err error) {
	for _, node := range c.Nodes {
		err = errors.Join(err, node.Close())
	}
	return err
}
