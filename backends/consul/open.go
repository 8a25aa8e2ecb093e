package consul

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/skew"
	"github.com/metastore/metastore/driver"
)

func init() { metastore.Register("consul", open) }

const (
	formatName    = "metastore"
	formatVersion = 1
	dialTimeout   = 5 * time.Second
	// An agent hangs up on an address that has more than 200 connections.
	maxConnections = 64
)

// Config is what a DSN says besides how to connect, for New.
type Config struct {
	// Prefix is the folder that holds the store's keys. "" means "metastore".
	Prefix string
	// NoMigrate is migrate=false: an empty prefix is ErrIncompatible, and is left empty.
	NoMigrate bool
	// ClientConfig is the value that api.NewClient made the client from. An api.Client hides the
	// Date header of its replies, so without this there is no check of clock skew. With it,
	// requests go through a copy of the client that shares its connections and sees the header.
	ClientConfig *api.Config
	// MaxClockSkew is max_clock_skew. 0 means 5 s. It needs ClientConfig.
	MaxClockSkew time.Duration
}

type backend struct {
	layout
	client *api.Client
	// owned is the HTTP client that Open made, or nil.
	owned *http.Client
	token string
	now   func() time.Time
	skew  *skew.Guard
	// heard is the process's time of the last answered request, in Unix nanoseconds.
	heard atomic.Int64
	hints hints

	mu      sync.Mutex
	closed  bool
	tidying sync.WaitGroup
}

var (
	_ metastore.TopicUpdater = (*backend)(nil)
	_ metastore.LeaseBatcher = (*backend)(nil)
)

// New opens a store on a client that the service already has. It changes nothing of the client,
// and closing the store leaves its connections open. Set [Config.ClientConfig] to have clock skew
// checked.
func New(ctx context.Context, client *api.Client, cfg Config, opts ...metastore.Option) (*metastore.Store, error) {
	b, err := attach(ctx, client, nil, cfg, driver.ResolveOptions(opts))
	if err != nil {
		return nil, fmt.Errorf("consul.New: %w", err)
	}
	return metastore.New(b, opts...), nil
}

func open(ctx context.Context, source string, opts metastore.Options) (metastore.MetadataStore, error) {
	cfg, err := parseDSN(source)
	if err != nil {
		return nil, err
	}
	transport := cfg.ClientConfig.Transport
	transport.DialContext = (&net.Dialer{Timeout: dialTimeout}).DialContext
	transport.MaxConnsPerHost, transport.MaxIdleConnsPerHost = maxConnections, maxConnections
	// The agent is usually local, where compressing costs more than it saves.
	transport.DisableCompression = true
	client, err := api.NewClient(cfg.ClientConfig)
	if err != nil {
		return nil, fmt.Errorf("%w: Consul's environment variables: %w", metastore.ErrInvalid, err)
	}
	return attach(ctx, client, cfg.ClientConfig.HttpClient, cfg, opts)
}

func attach(ctx context.Context, client *api.Client, owned *http.Client, cfg Config, opts metastore.Options) (metastore.MetadataStore, error) {
	keys, err := newLayout(cfg.Prefix)
	if err := cmp.Or(err, checkConfig(client, cfg)); err != nil {
		return nil, err
	}
	b := &backend{layout: keys, client: client, owned: owned, now: driver.Clock(opts.Now), skew: skew.New(cfg.MaxClockSkew, opts)}
	if cfg.ClientConfig != nil {
		b.token = cfg.ClientConfig.Token
		if b.client, err = watchDates(client, *cfg.ClientConfig, b.skew); err != nil {
			return nil, fmt.Errorf("%w: ClientConfig: %w", metastore.ErrInvalid, err)
		}
	}
	if err := driver.Retry(ctx, func() error { return b.setUp(ctx, cfg.NoMigrate) }); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func checkConfig(client *api.Client, cfg Config) error {
	var rule string
	switch {
	case client == nil:
		rule = "client must not be nil"
	case cfg.MaxClockSkew < 0:
		rule = "MaxClockSkew must not be negative"
	case cfg.MaxClockSkew != 0 && cfg.ClientConfig == nil:
		rule = "MaxClockSkew needs ClientConfig"
	case cfg.ClientConfig != nil && cfg.ClientConfig.HttpClient == nil:
		rule = "ClientConfig must be the value that was passed to api.NewClient"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", metastore.ErrInvalid, rule)
}

// watchDates returns a copy of a client that shows guard the Date of each reply.
func watchDates(client *api.Client, config api.Config, guard *skew.Guard) (*api.Client, error) {
	httpClient := *config.HttpClient
	httpClient.Transport = dateWatcher{cmp.Or(httpClient.Transport, http.DefaultTransport), guard}
	config.HttpClient = &httpClient
	watched, err := api.NewClient(&config)
	if headers := client.Headers(); err == nil && headers != nil {
		watched.SetHeaders(headers)
	}
	return watched, err
}

type dateWatcher struct {
	next  http.RoundTripper
	guard *skew.Guard
}

func (w dateWatcher) RoundTrip(request *http.Request) (*http.Response, error) {
	sent := time.Now()
	reply, err := w.next.RoundTrip(request)
	if err == nil {
		w.guard.Observe(reply.Header.Get("Date"), sent, time.Now())
	}
	return reply, err
}

type formatRecord struct {
	Store   string `json:"store"`
	Version int    `json:"version"`
}

// setUp accepts a store of this format, and makes one where the prefix holds nothing.
func (b *backend) setUp(ctx context.Context, noMigrate bool) error {
	key := b.formatKey()
	found, err := b.query(ctx, getTree(key))
	if err == nil && len(found) == 0 {
		found, err = b.query(ctx, getTree(b.root))
	}
	if err != nil {
		return err
	}
	v := newView(found)
	if v[key] != nil {
		return checkFormat(v[key])
	}
	delete(v, b.root) // an empty folder, as Consul's UI makes
	if len(v) > 0 {
		return fmt.Errorf("%w: prefix %q holds keys that are not a store's", metastore.ErrIncompatible, b.root)
	}
	if noMigrate {
		// ACLs hide keys without a word, but a check on a hidden key is denied aloud.
		_, err := b.query(ctx, &api.KVTxnOp{Verb: api.KVCheckIndex, Key: key})
		if err == nil || errors.Is(err, errRolledBack) {
			return driver.ErrNeedsSetup
		}
		return err
	}
	_, err = b.commit(ctx, v.swap(key, encode(formatRecord{formatName, formatVersion})))
	return err
}

func checkFormat(pair *api.KVPair) error {
	var format formatRecord
	if json.Unmarshal(pair.Value, &format) != nil || format.Store != formatName || format.Version < 1 {
		return foreign(pair.Key)
	}
	if format.Version > formatVersion {
		return driver.NewerFormat(format.Version, formatVersion)
	}
	return nil
}

// Close ends no session: they belong to registrations, which outlive every handle.
func (b *backend) Close() error {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.tidying.Wait()
	if b.owned != nil {
		b.owned.CloseIdleConnections()
	}
	return nil
}
