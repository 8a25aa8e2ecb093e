package dynamodb

import (
	"cmp"
	"net/http"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	ddb "github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/metastore/metastore/backends/internal/httpconn"
)

// How many of a handle's requests may be under way.
const (
	dataLimit         = 256
	coordinationLimit = 64
)

// connect returns the HTTP client for a store's requests, which connects as the SDK's client does but
// keeps connections apart for coordination, and a function that closes what it has opened.
//
// A client of an unknown type, or one with a wrapped transport, is used as it is. Connections made
// beside it would bypass whatever it adds, such as a tunnel.
func connect(client ddb.HTTPClient) (_ ddb.HTTPClient, disconnect func()) {
	// DynamoDB answers a GET of the root with its health, unsigned and free of charge.
	opts := httpconn.Options{DataLimit: dataLimit, CoordinationLimit: coordinationLimit, PingPath: "/"}
	var own http.Client
	switch c := client.(type) {
	case *awshttp.BuildableClient:
		opts.Template = c.GetTransport()
		own = http.Client{Timeout: c.GetTimeout(), CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	case *http.Client:
		own, opts.Borrowed = *c, c.Transport
		if c.Transport == nil {
			opts.Borrowed = http.DefaultTransport
		}
		opts.Template, _ = opts.Borrowed.(*http.Transport)
	}
	if opts.Template == nil {
		return client, func() {}
	}
	opts.DataLimit = min(dataLimit, cmp.Or(max(opts.Template.MaxConnsPerHost, 0), dataLimit))
	transport := httpconn.New(opts)
	own.Transport = transport
	return &own, transport.Close
}
