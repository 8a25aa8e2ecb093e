package consul

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/hashicorp/consul/api"

	"github.com/metastore/metastore/driver"
)

var (
	hostPattern       = regexp.MustCompile(`^([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]+))?$`)
	datacenterPattern = regexp.MustCompile(`^[A-Za-z0-9_-]*$`)
)

// parseDSN reads a DSN, and takes what it leaves out from Consul's environment variables. Its errors
// repeat nothing of the host or prefix, where a mistyped token may have landed.
func parseDSN(source string) (Config, error) {
	place, params, err := driver.SplitDSN(source)
	if err != nil {
		return Config{}, err
	}
	host, prefix, _ := strings.Cut(place, "/")
	client := api.DefaultConfig()
	cfg := Config{Prefix: prefix, ClientConfig: client, NoMigrate: !params.Bool("migrate", true), MaxClockSkew: params.Duration("max_clock_skew", 0)}
	client.Datacenter = params.String("dc", "")
	token := params.String("token", "")
	secure := params.Bool("tls", client.Scheme == "https")
	if err := params.Finish(); err != nil {
		return Config{}, err
	}
	switch {
	case !strings.HasPrefix(source, "consul://"):
		return Config{}, driver.InvalidDSN("must look like consul://host:8500/prefix")
	case strings.Contains(place, "@"):
		return Config{}, driver.InvalidDSN("takes no user or password; give token= or set CONSUL_HTTP_TOKEN")
	case !datacenterPattern.MatchString(client.Datacenter):
		return Config{}, driver.InvalidDSN(`parameter "dc" must be letters, digits, "-" and "_"`)
	case strings.ContainsFunc(token, unicode.IsControl):
		return Config{}, driver.InvalidDSN(`parameter "token" holds a line break or another control character`)
	}
	if token != "" {
		client.Token, client.TokenFile = token, ""
	}
	defaultPort := "8500"
	if client.Scheme = "http"; secure {
		client.Scheme, defaultPort = "https", "8501"
	}
	if host != "" {
		parts := hostPattern.FindStringSubmatch(host)
		if parts == nil {
			return Config{}, driver.InvalidDSN("must name one agent, as host or host:port")
		}
		port := cmp.Or(parts[2], defaultPort)
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return Config{}, driver.InvalidDSN("has a port that is not 1 to 65535")
		}
		client.Address = parts[1] + ":" + port
	}
	_, err = newLayout(prefix)
	return cfg, err
}
