// Package consulenv is testenv for Consul.
package consulenv

import (
	"cmp"
	"path"
	"strconv"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore/internal/testing/testenv"
)

// Backend is Consul's row of the matrix.
var Backend = testenv.Backend{Name: "consul", NeedsServer: true, Fresh: freshPrefix}

func freshPrefix(tb testing.TB, server string) string {
	u := testenv.ParseDSN(tb, server)
	require.True(tb, u.Scheme == "consul" && u.Host != "", "the test server's DSN looks like consul://host:port/prefix")
	name := testenv.UniqueName()
	u.Path = path.Join("/", u.Path, name)
	tb.Cleanup(func() {
		ctx, cancel := testenv.CleanupContext()
		defer cancel()
		client, prefix := Client(tb, u.String())
		// The store's sessions end by their TTL.
		_, err := client.KV().DeleteTree(prefix, new(api.WriteOptions).WithContext(ctx))
		require.NoError(tb, err)
	})
	return u.String()
}

// Client returns a client of a DSN's server that keeps no idle connection, and the prefix with
// its closing slash.
func Client(tb testing.TB, dsn string) (client *api.Client, prefix string) {
	u, cfg := testenv.ParseDSN(tb, dsn), api.DefaultNonPooledConfig()
	cfg.Address, cfg.Datacenter, cfg.Token = u.Host, u.Query().Get("dc"), cmp.Or(u.Query().Get("token"), cfg.Token)
	if secure, _ := strconv.ParseBool(u.Query().Get("tls")); secure {
		cfg.Scheme = "https"
	}
	client, err := api.NewClient(cfg)
	require.NoError(tb, err)
	return client, u.Path[1:] + "/"
}
