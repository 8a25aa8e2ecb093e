package consul

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/httpconn"
	"github.com/metastore/metastore/backends/internal/skew"
	"github.com/metastore/metastore/driver"
)

const (
	// These limits are those of a whole process, since an agent allows 200 connections from one address.
	dataLimit, coordinationLimit, readLimit, watchLimit = 64, 32, 24, 24

	tokenHeader = "X-Consul-Token" //nolint:gosec // This is the name of a header.

	requestTimeout = 30 * time.Second
	// outageBudget is how long a request that is safe to repeat is repeated while the agent fails.
	outageBudget = 2 * time.Second
	// throttledCoordinationDelay is well below the longest delay of data requests, so that
	// coordination gets its share of a rate limit however many commits compete for it.
	throttledCoordinationDelay = 20 * time.Millisecond
)

// agentClient makes requests as an api.Client would, from that client's settings. The api.Client
// itself will not do, because it drops a transaction's HTTP status, its Date header and its
// report of ACL filtering.
type agentClient struct {
	config api.Config
	// headers returns the client's extra headers, which a service may change at any time.
	headers   func() http.Header
	base      url.URL
	transport *httpconn.Transport
	http      http.Client
	// dates is shown the Date of each reply, unless it is nil.
	dates *skew.Guard
	// lastReply is the process's time of the last answered request, in Unix nanoseconds.
	lastReply atomic.Int64
}

// newAgentClient takes a configuration that api.NewClient has completed. With borrow, data
// requests use the connections of that configuration's HTTP client.
func newAgentClient(config api.Config, headers func() http.Header, borrow bool) *agentClient {
	c := &agentClient{config: config, headers: headers, http: *config.HttpClient}
	c.base = url.URL{Scheme: config.Scheme, Host: config.Address, Path: config.PathPrefix}
	if strings.HasPrefix(config.Address, "/") { // the transport dials this Unix socket whatever the host
		c.base.Host = "localhost"
	}
	given := cmp.Or(c.http.Transport, http.DefaultTransport)
	plain, _ := given.(*http.Transport)
	opts := httpconn.Options{
		Template:  cmp.Or(plain, config.Transport, new(http.Transport)),
		DataLimit: dataLimit, CoordinationLimit: coordinationLimit, ReadLimit: readLimit, LongPollLimit: watchLimit,
		DataIdleTimeout: 2 * time.Second, // idle connections count against the agent's limit
		Server:          "consul " + config.Address, PingPath: config.PathPrefix + "/v1/status/leader",
	}
	if borrow {
		opts.Borrowed = given
	}
	c.transport = httpconn.New(opts)
	c.http.Transport = c.transport
	return c
}

// request is one call of Consul's HTTP API.
type request struct {
	method, path string
	query        url.Values
	body         []byte
	// consistent marks a read, and asks for a leader that has confirmed that it still leads.
	consistent bool
	// blocking says that the agent may hold the request, which makes its Date useless.
	blocking bool
	// repeatable says that it does no harm if the request applies twice.
	repeatable bool
	// conditional says that the request cannot apply twice.
	conditional bool
	// alsoAnswer is a status other than 200 that is an answer rather than a failure.
	alsoAnswer int
}

type reply struct {
	status int
	header http.Header
	body   []byte
}

// index returns the Raft index of what a GET has read.
func (r reply) index() (uint64, error) {
	index, err := strconv.ParseUint(r.header.Get("X-Consul-Index"), 10, 64)
	if err != nil {
		return 0, driver.Unavailable(fmt.Errorf("the reply, with status %d, is not one of Consul's: it has no index", r.status))
	}
	return index, nil
}

// admit waits for a turn in the context's lane. See [httpconn.Transport.Admit].
func (c *agentClient) admit(ctx context.Context) (_ context.Context, leave func(), err error) {
	admitted, leave, err := c.transport.Admit(ctx)
	if err != nil {
		return ctx, nil, cmp.Or(ctx.Err(), driver.Unavailable(err))
	}
	return admitted, leave, nil
}

// do sends a request, and sends it again for as long as that is safe and may help. It keeps its
// turn meanwhile, so that the callers who wait do not add to the load of a struggling agent.
func (c *agentClient) do(ctx context.Context, r request) (reply, error) {
	if r.consistent {
		ctx = httpconn.Reading(ctx)
	}
	ctx, leave, err := c.admit(ctx)
	if err != nil {
		return reply{}, err
	}
	defer leave()
	policy := driver.NetworkRetry()
	if driver.IsCoordination(ctx) {
		policy.Max = throttledCoordinationDelay
	}
	var (
		answer       reply
		failingSince time.Time
	)
	err = policy.Do(ctx, func() (err error) {
		if answer, err = c.send(ctx, r); err == nil {
			return nil
		}
		switch kind := kindOf(err); {
		case ctx.Err() != nil:
			return ctx.Err()
		case kind == throttled:
			return driver.Again(err)
		case kind == notSent || kind == interrupted && r.repeatable:
			if failingSince = cmp.Or(failingSince, time.Now()); time.Since(failingSince) < outageBudget {
				return driver.Again(err)
			}
		case kind == denied:
			return driver.Denied(err)
		case kind == rejected:
			return fmt.Errorf("%w: the agent rejects the request: %w", metastore.ErrInvalid, err)
		}
		return driver.Unavailable(err)
	})
	return answer, err
}

// send makes one request. net/http never repeats a PUT that it has begun to send.
func (c *agentClient) send(ctx context.Context, r request) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	switch {
	case r.repeatable:
		ctx = httpconn.Repeatable(ctx, httpconn.Harmless)
	case r.conditional && driver.IsCoordination(ctx):
		ctx = httpconn.Repeatable(ctx, httpconn.Conditional)
	}
	req, err := c.build(ctx, r)
	if err != nil {
		return reply{}, err
	}
	sent := time.Now()
	response, err := c.http.Do(req)
	if err != nil {
		return reply{}, err
	}
	if c.dates != nil && !r.blocking {
		c.dates.Observe(response.Header.Get("Date"), sent, time.Now())
	}
	body, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil {
		return reply{}, err
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != r.alsoAnswer {
		return reply{}, statusError(response.StatusCode, body, req.Header)
	}
	if !r.blocking {
		c.lastReply.Store(time.Now().UnixNano())
	}
	return reply{response.StatusCode, response.Header, body}, nil
}

// build applies every setting of the client but its namespace and partition. See ignoredScope.
func (c *agentClient) build(ctx context.Context, r request) (*http.Request, error) {
	target, query := c.base, url.Values{}
	maps.Copy(query, r.query)
	if c.config.Datacenter != "" {
		query.Set("dc", c.config.Datacenter)
	}
	if r.consistent {
		query.Set("consistent", "")
	}
	target.Path, target.RawQuery = target.Path+r.path, query.Encode()
	req, err := http.NewRequestWithContext(ctx, r.method, target.RequestURI(), bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	req.URL.Scheme, req.URL.Host, req.Host = target.Scheme, target.Host, target.Host
	maps.Copy(req.Header, c.headers())
	req.Header.Del(namespaceHeader)
	req.Header.Del(partitionHeader)
	req.Header.Set("Content-Type", "application/json")
	if c.config.Token != "" {
		req.Header.Set(tokenHeader, c.config.Token)
	}
	if auth := c.config.HttpAuth; auth != nil {
		req.SetBasicAuth(auth.Username, auth.Password)
	}
	return req, nil
}

// parse decodes a reply's body.
func parse[T txnReply | api.SessionEntry | []api.SessionEntry](r reply) (parsed T, err error) {
	if err = json.Unmarshal(r.body, &parsed); err != nil {
		err = driver.Unavailable(fmt.Errorf("the reply, with status %d, is not one of Consul's: %w", r.status, err))
	}
	return parsed, err
}
