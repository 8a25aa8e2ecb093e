package consul

import (
	"bytes"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
)

func TestUnheededSettingMakesNoStoreButKeepsOne(t *testing.T) {
	byVariable := func(name, value string) func(*testing.T, string) (*metastore.Store, error) {
		return func(t *testing.T, dsn string) (*metastore.Store, error) {
			t.Setenv(name, value)
			return metastore.Open(t.Context(), dsn)
		}
	}
	for _, c := range []struct {
		cause string
		open  func(*testing.T, string) (*metastore.Store, error)
	}{
		{"CONSUL_NAMESPACE", byVariable(api.HTTPNamespaceEnvName, "team")},
		{"CONSUL_PARTITION", byVariable(api.HTTPPartitionEnvName, "team")},
		{"CONSUL_HTTP_SSL", byVariable(api.HTTPSSLEnvName, "yes")},
		{"namespace", func(t *testing.T, dsn string) (*metastore.Store, error) {
			return borrow(t, dsn, func(c *api.Config) { c.Namespace = "team" })
		}},
		{"partition", func(t *testing.T, dsn string) (*metastore.Store, error) {
			in := inspect(t, dsn)
			in.AddHeader(partitionHeader, "team")
			return New(t.Context(), in.Client, in.cfg)
		}},
	} {
		t.Run(c.cause, func(t *testing.T) {
			var logged bytes.Buffer // slog's default logger writes through package log
			defer log.SetOutput(log.Writer())
			log.SetOutput(&logged)
			p := newProxy(t, consulenv.Backend.DSN(t))
			t.Run("empty", func(t *testing.T) {
				_, err := c.open(t, p.dsn)
				require.ErrorIs(t, err, metastore.ErrInvalid)
				assert.ErrorContains(t, err, c.cause)
				assert.Empty(t, p.upstream.tree(p.upstream.root))
			})
			lease := testenv.Lease(t, testenv.Open(t, p.dsn), "orders", "a", time.Hour)
			require.Empty(t, logged.String())
			t.Run("in use", func(t *testing.T) {
				store, err := c.open(t, p.dsn)
				require.NoError(t, err)
				defer func() { assert.NoError(t, store.Close()) }()
				assert.Regexp(t, "WARN .*"+c.cause, logged.String())
				require.NoError(t, store.RegisterAgent(t.Context(), metastore.AgentInfo{ID: "b"}))
				assert.ErrorIs(t, errOf(store.AcquirePartitionLease(t.Context(), lease.LeaseKey, "b", time.Hour)), metastore.ErrConflict)
			})
		})
	}
}

func TestDefaultNamespaceWorks(t *testing.T) {
	dsn := consulenv.Backend.DSN(t)
	t.Run("with the variables set", func(t *testing.T) {
		t.Setenv(api.HTTPNamespaceEnvName, "default")
		t.Setenv(api.HTTPPartitionEnvName, "default")
		testenv.Fill(t, testenv.Open(t, dsn), "orders")
	})
}

func TestClientSettingsReachEveryRequest(t *testing.T) {
	p := &proxy{upstream: inspect(t, consulenv.Backend.DSN(t))}
	var checked atomic.Int64
	server := httptest.NewServer(http.StripPrefix("/behind", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/status/leader" {
			user, password, _ := r.BasicAuth()
			assert.Equal(t, []string{"u", "p", secret, "dc1"}, []string{user, password, r.Header.Get(tokenHeader), r.URL.Query().Get("dc")})
			checked.Add(1)
		}
		r.RequestURI = r.URL.RequestURI()
		p.ServeHTTP(w, r)
	})))
	t.Cleanup(server.Close)
	file := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(file, []byte("from-file"), 0o600))
	t.Setenv(api.HTTPTokenFileEnvName, file)
	t.Setenv(api.HTTPTokenEnvName, secret)
	t.Setenv(api.HTTPAuthEnvName, "u:p")
	t.Setenv(api.HTTPAddrEnvName, server.URL+"/behind")
	dsn := "consul:///" + p.upstream.root + "?tls=false&dc=dc1"
	testenv.Fill(t, testenv.Open(t, dsn+"&token="+secret), "orders")
	assert.Positive(t, checked.Load())

	require.NoError(t, os.WriteFile(file, []byte("two\nlines"), 0o600))
	assert.ErrorIs(t, errOf(metastore.Open(t.Context(), dsn)), metastore.ErrInvalid)
}

func TestSessionTakesTheServersMinimumTTL(t *testing.T) {
	consulenv.Backend.MaySpawn(t)
	t.Parallel()
	dsn := startServer(t, `session_ttl_min="90s"`).DSN
	testenv.Lease(t, testenv.Open(t, dsn), "orders", "a", time.Minute)
	sessions := inspect(t, dsn).sessions()
	require.Len(t, sessions, 1)
	assert.Equal(t, "1m30s", sessions[0].TTL)
}
