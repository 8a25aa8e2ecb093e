package consul

import (
	"context"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/metastore/metastore/conformance"
	"github.com/metastore/metastore/internal/testing/servers"
	"github.com/metastore/metastore/internal/testing/suite"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
)

func TestConformance(t *testing.T) {
	suite.RunOnServer(t, consulenv.Backend, []suite.Starter{suite.Alone(servers.Consul)},
		conformance.WithKeyCount(func(ctx context.Context, dsn string) (int, error) {
			client, prefix := consulenv.Client(t, dsn)
			keys, _, err := client.KV().Keys(prefix, "", (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
			return len(keys), err
		}),
		conformance.WithNewerFormat(func(ctx context.Context, dsn string) error {
			client, prefix := consulenv.Client(t, dsn)
			format := &api.KVPair{Key: layout{prefix}.formatKey(), Value: []byte(`{"store":"metastore","version":99}`)}
			_, err := client.KV().Put(format, new(api.WriteOptions).WithContext(ctx))
			return err
		}))
}
