package etcd

import (
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/metastore/metastore/driver"
)

// settings are what a DSN says.
type settings struct {
	endpoints []string
	name      string
	migrate   bool
	timeout   time.Duration
}

// storeName allows no slash, so that one store's keys cannot lie among another's.
var storeName = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// parseDSN never quotes the DSN in an error, because a mistaken one may hold a password.
func parseDSN(dsn string) (settings, error) {
	place, params, err := driver.SplitDSN(dsn)
	if err != nil {
		return settings{}, err
	}
	if strings.Contains(place, "@") {
		return settings{}, driver.InvalidDSN("has a user or password, which this backend does not support")
	}
	hosts, name, _ := strings.Cut(place, "/")
	s := settings{
		endpoints: strings.Split(hosts, ","),
		name:      name,
		migrate:   params.Bool("migrate", true),
		timeout:   params.Duration("timeout", 10*time.Second),
	}
	for _, endpoint := range s.endpoints {
		if !isHostAndPort(endpoint) {
			return settings{}, driver.InvalidDSN("needs a host and port for each server, as in etcd://host:2379/name")
		}
	}
	if !storeName.MatchString(name) {
		return settings{}, driver.InvalidDSN("needs a store's name of letters, digits, '.', '_' and '-', as in etcd://host:2379/name")
	}
	return s, params.Finish()
}

func isHostAndPort(endpoint string) bool {
	host, port, splitErr := net.SplitHostPort(endpoint)
	_, portErr := strconv.ParseUint(port, 10, 16)
	return splitErr == nil && portErr == nil && host != ""
}
