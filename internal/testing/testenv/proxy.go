package testenv

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore/internal/conformance/proxy"
)

var loopback = regexp.MustCompile(`127\.0\.0\.1:\d+`)

// Proxy puts a proxy in front of a DSN's server until the test ends, and returns the DSN that leads
// through it. It skips the test if the server is not on loopback.
func Proxy(tb testing.TB, dsn string) (p *proxy.Proxy, proxied string) {
	tb.Helper()
	server := loopback.FindString(dsn)
	if server == "" {
		tb.Skip("the proxy stands only in front of a server on 127.0.0.1")
	}
	p, err := proxy.Start(server)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, p.Close()) })
	return p, strings.Replace(dsn, server, p.Address(), 1)
}
