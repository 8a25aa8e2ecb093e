package consul

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/hashicorp/consul/api"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/skew"
	"github.com/metastore/metastore/driver"
)

func init() { metastore.Register("consul", open) }

const (
	formatName    = "metastore"
	formatVersion = 1
)

// Config is what a DSN says besides how to connect, for New.
type Config struct {
	// Prefix is the folder that holds the store's keys. "" means "metastore".
	Prefix string
	// NoMigrate is migrate=false: an empty prefix is ErrIncompatible, and is left empty.
	NoMigrate bool
	// ClientConfig is the value that api.NewClient made the client from. Setting it turns on the
	// check of clock skew.
	ClientConfig *api.Config
	// MaxClockSkew is max_clock_skew. 0 means 5 s. It needs ClientConfig.
	MaxClockSkew time.Duration
}

type backend struct {
	layout
	client   *agentClient
	now      func() time.Time
	skew     *skew.Guard
	hints    hints
	roster   rosterCache
	notifier *notifier
	// partlyHidden is set if ACLs denied one of the folders when the store was opened.
	partlyHidden bool
	// minSessionTTL is the servers' session_ttl_min, once a refusal has shown it.
	minSessionTTL atomic.Int64

	mu       sync.Mutex
	closed   bool
	cleanUps sync.WaitGroup
}

var (
	_ metastore.TopicUpdater    = (*backend)(nil)
	_ metastore.LeaseBatcher    = (*backend)(nil)
	_ metastore.LeaseReleaser   = (*backend)(nil)
	_ metastore.AgentFinder     = (*backend)(nil)
	_ metastore.SessionKeeper   = (*backend)(nil)
	_ metastore.LogKeeper       = (*backend)(nil)
	_ metastore.Notifier        = (*backend)(nil)
	_ metastore.PlacementKeeper = (*backend)(nil)
)

// New opens a store on a client that the service already has. It changes nothing of the client,
// and closing the store leaves its connections open. Set [Config.ClientConfig] to have clock skew
// checked.
func New(ctx context.Context, client *api.Client, cfg Config, opts ...metastore.Option) (*metastore.Store, error) {
	b, err := openBorrowed(ctx, client, cfg, driver.ResolveOptions(opts))
	if err != nil {
		return nil, fmt.Errorf("consul.New: %w", err)
	}
	return metastore.New(b, opts...), nil
}

func openBorrowed(ctx context.Context, client *api.Client, cfg Config, opts metastore.Options) (metastore.MetadataStore, error) {
	if err := checkConfig(client, cfg); err != nil {
		return nil, err
	}
	config := cmp.Or(cfg.ClientConfig, configOf(client))
	return attach(ctx, newAgentClient(*config, client.Headers, true), cfg, opts, ignoredScope(config, client.Headers()))
}

func open(ctx context.Context, source string, opts metastore.Options) (metastore.MetadataStore, error) {
	cfg, err := parseDSN(source)
	if err != nil {
		return nil, err
	}
	config := cfg.ClientConfig
	// The agent is usually local, where compressing costs more than it saves.
	config.Transport.DisableCompression = true
	token, tokenFile := config.Token, config.TokenFile
	client, err := api.NewClient(config)
	if err != nil {
		return nil, fmt.Errorf("%w: Consul's environment variables: %w", metastore.ErrInvalid, err)
	}
	if tokenFile == "" { // NewClient prefers the environment's file to a DSN's token that equals the environment's
		config.Token = token
	}
	if strings.ContainsFunc(config.Token, unicode.IsControl) {
		return nil, fmt.Errorf("%w: the token in %s or %s holds a line break or another control character",
			metastore.ErrInvalid, api.HTTPTokenEnvName, api.HTTPTokenFileEnvName)
	}
	return attach(ctx, newAgentClient(*config, client.Headers, false), cfg, opts, append(ignoredScope(config, nil), misreadVariables(config)...))
}

// attach opens the store, or closes the client. unheeded describes the settings that do not have
// the effect that they ask for. They forbid making a store, but one that exists may be in use, so
// it is opened with a warning.
func attach(ctx context.Context, client *agentClient, cfg Config, opts metastore.Options, unheeded []string) (metastore.MetadataStore, error) {
	keys, err := newLayout(cfg.Prefix)
	b := &backend{layout: keys, client: client, notifier: newNotifier(client), now: driver.Clock(opts.Now), skew: skew.New(cfg.MaxClockSkew, opts)}
	if cfg.ClientConfig != nil {
		client.dates = b.skew
	}
	var ifEmpty error
	if len(unheeded) > 0 {
		ifEmpty = fmt.Errorf("%w: %s", metastore.ErrInvalid, strings.Join(unheeded, "; "))
	} else if cfg.NoMigrate {
		ifEmpty = driver.ErrNeedsSetup
	}
	if err == nil {
		err = driver.Retry(ctx, func() error { return b.setUp(ctx, ifEmpty) })
	}
	if err == nil {
		if err = b.checkReadable(ctx, b.folders()); errors.Is(err, fs.ErrPermission) {
			b.partlyHidden, err = true, nil
		}
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	for _, setting := range unheeded {
		slog.WarnContext(ctx, "metastore: using the Consul store that exists, although "+setting, "prefix", b.root)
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
	case cfg.ClientConfig == nil && configOf(client) == nil:
		rule = "this version of consul/api needs ClientConfig"
	case cfg.ClientConfig == nil && configOf(client).HttpClient == nil:
		rule = "client must come from api.NewClient"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", metastore.ErrInvalid, rule)
}

type formatRecord struct {
	Store   string `json:"store"`
	Version int    `json:"version"`
}

// setUp accepts a store of this format, and makes one where the prefix holds nothing, unless
// ifEmpty gives a reason not to.
func (b *backend) setUp(ctx context.Context, ifEmpty error) error {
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
	if ifEmpty != nil {
		return cmp.Or(b.checkReadable(ctx, []string{key}), ifEmpty)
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

// Close ends the requests under way and closes the handle's own connections. It ends no session,
// because sessions belong to registrations, which outlive every handle.
func (b *backend) Close() error {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.notifier.close()
	b.cleanUps.Wait()
	b.client.transport.Close()
	return nil
}
