package dynamodb

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	ddb "github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/skew"
	"github.com/metastore/metastore/driver"
)

func init() { metastore.Register("dynamodb", open) }

const dialTimeout = 5 * time.Second

// Config is what a DSN says, for New.
type Config struct {
	// Table is the name of the store's table.
	Table string
	// NoMigrate is migrate=false: a missing table is ErrIncompatible, not created.
	NoMigrate bool
	// MaxClockSkew is how far the process's clock may be from the server's before grants are
	// refused. 0 means 5 s.
	MaxClockSkew time.Duration
}

type backend struct {
	client        *ddb.Client
	table         string
	transport     *http.Transport // nil if the client is the service's
	now           func() time.Time
	skew          *skew.Guard
	ids           idHints
	segmentQueues writeQueues
}

var (
	_ metastore.TopicUpdater = (*backend)(nil)
	_ metastore.LeaseBatcher = (*backend)(nil)
)

// New opens a store on a client that the service already has. The store's own requests bypass the
// client's retryer; the client is not changed, and closing the store leaves it usable.
func New(ctx context.Context, client *ddb.Client, cfg Config, opts ...metastore.Option) (*metastore.Store, error) {
	switch {
	case client == nil:
		return nil, fmt.Errorf("dynamodb.New: %w: client must not be nil", metastore.ErrInvalid)
	case !tableName.MatchString(cfg.Table):
		return nil, fmt.Errorf("dynamodb.New: %w: Table must be %s", metastore.ErrInvalid, tableRule)
	case cfg.MaxClockSkew < 0:
		return nil, fmt.Errorf("dynamodb.New: %w: MaxClockSkew must not be negative", metastore.ErrInvalid)
	}
	b, err := attach(ctx, client, nil, cfg, driver.ResolveOptions(opts))
	if err != nil {
		return nil, fmt.Errorf("dynamodb.New: %w", err)
	}
	return metastore.New(b, opts...), nil
}

const tableRule = "3 to 255 of A-Z a-z 0-9 . _ -"

var (
	tableName  = regexp.MustCompile(`^[A-Za-z0-9._-]{3,255}$`)
	regionName = regexp.MustCompile(`^[A-Za-z0-9-]{0,63}$`)
)

// target is a parsed DSN.
type target struct {
	Config
	region, endpoint string
}

func parseDSN(source string) (target, error) {
	// First, since what looks like a parameter's name could be a piece of the secret.
	if strings.Contains(source, "@") {
		return target{}, driver.InvalidDSN("must hold no credentials (it has an @); they come from the AWS SDK's usual chain")
	}
	place, params, err := driver.SplitDSN(source)
	if err != nil {
		return target{}, err
	}
	t := target{
		Config: Config{Table: strings.TrimSuffix(place, "/"), NoMigrate: !params.Bool("migrate", true), MaxClockSkew: params.Duration("max_clock_skew", skew.Default)},
		region: params.String("region", ""), endpoint: params.String("endpoint", ""),
	}
	switch {
	case !tableName.MatchString(t.Table):
		return target{}, driver.InvalidDSN("must name a table of " + tableRule + ", as in dynamodb://metastore; a server's address goes in endpoint=")
	case !regionName.MatchString(t.region):
		return target{}, driver.InvalidDSN(`parameter "region" must be a name such as eu-west-1`)
	case t.endpoint != "" && !isEndpoint(t.endpoint):
		return target{}, driver.InvalidDSN(`parameter "endpoint" must be an http:// or https:// URL without credentials or a query`)
	}
	return t, params.Finish()
}

func isEndpoint(endpoint string) bool {
	u, err := url.Parse(endpoint)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "" && !strings.ContainsAny(endpoint, "@?#")
}

func open(ctx context.Context, source string, opts metastore.Options) (metastore.MetadataStore, error) {
	t, err := parseDSN(source)
	if err != nil {
		return nil, err
	}
	// Credential providers get this client, and Close could not reach connections that they kept.
	base := awshttp.NewBuildableClient().WithTransportOptions(func(tr *http.Transport) { tr.DisableKeepAlives = true })
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(t.region), config.WithHTTPClient(base))
	if err != nil {
		return nil, fmt.Errorf("%w: AWS configuration: %w", metastore.ErrInvalid, err)
	}
	if cfg.Region == "" {
		return nil, driver.InvalidDSN("needs region=, since neither AWS_REGION nor the AWS profile gives one")
	}
	if configured, ok := cfg.HTTPClient.(*awshttp.BuildableClient); ok {
		base = configured // with AWS_CA_BUNDLE's roots
	}
	transport := base.GetTransport()
	transport.DisableKeepAlives, transport.MaxIdleConnsPerHost = false, 4*maxParallel
	transport.DialContext = (&net.Dialer{Timeout: dialTimeout}).DialContext
	client := ddb.NewFromConfig(cfg, func(o *ddb.Options) {
		o.HTTPClient = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
		if t.endpoint != "" {
			o.BaseEndpoint = &t.endpoint
		}
	})
	return attach(ctx, client, transport, t.Config, opts)
}

func attach(ctx context.Context, client *ddb.Client, transport *http.Transport, cfg Config, opts metastore.Options) (metastore.MetadataStore, error) {
	b := &backend{client: client, table: cfg.Table, transport: transport, now: driver.Clock(opts.Now), skew: skew.New(cfg.MaxClockSkew, opts)}
	if err := b.prepare(ctx, !cfg.NoMigrate); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *backend) Close() error {
	if b.transport != nil {
		b.transport.CloseIdleConnections()
	}
	return nil
}
