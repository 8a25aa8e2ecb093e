package pgstore

import (
	"context"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

const defaultConnectTimeout = 10 * time.Second

const escapeAdvice = "percent-encode it: @ as %40, / as %2F, ? as %3F, # as %23 and % as %25"

// ParseDSN reads a DSN of either backend into a pool's settings. take removes the parameters that
// are the backend's own; the rest go to pgx, and those that it does not know to the server.
func ParseDSN(source string, take func(*driver.Params)) (*pgxpool.Config, error) {
	if _, rest, _ := strings.Cut(source, ":"); !strings.HasPrefix(rest, "//") {
		return nil, driver.InvalidDSN(`needs "//" after its scheme`)
	}
	if err := checkCredentials(source); err != nil {
		return nil, err
	}
	place, params, err := driver.SplitDSN(source)
	if err != nil {
		return nil, err
	}
	take(params)
	passed := params.Rest()
	if err := params.Finish(); err != nil {
		return nil, err
	}
	config, err := pgxpool.ParseConfig("postgres://" + place + "?" + passed)
	if err != nil {
		// The error holds the whole DSN and masks it only as best it can, so take just its reason.
		reason := err.Error()
		if failure, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
			failure.ConnString = ""
			reason = strings.TrimPrefix(failure.Error(), "cannot parse ``: ")
		}
		return nil, driver.InvalidDSN("is refused by pgx: " + reason)
	}
	if slices.Contains(strings.Split(passed, "&"), "target_session_attrs=standby") {
		return nil, driver.InvalidDSN("has target_session_attrs=standby, but a standby's reads may be stale; remove it")
	}
	if config.HealthCheckPeriod <= 0 { // pgx would panic in a goroutine of its own
		return nil, driver.InvalidDSN("has a bad pool_health_check_period, which must be positive")
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = defaultConnectTimeout
	}
	if !strings.Contains(passed, "pool_max_conns=") {
		config.MaxConns = max(config.MaxConns, 8)
	}
	config.ConnConfig.RuntimeParams["client_encoding"] = "UTF8"
	return config, nil
}

var hostList = regexp.MustCompile(`^(?:(?:\[[^\]]*\]|[^:,\[\]]*)(?::[0-9]*)?(?:,|$))*$`)

// checkCredentials refuses a DSN in which an unescaped character could turn part of a password
// into a host, a database or a parameter, all of which errors repeat.
func checkCredentials(source string) error {
	_, rest, _ := strings.Cut(source, "://")
	end := strings.IndexAny(rest+"/", "/?")
	authority, tail := rest[:end], rest[end:]
	if strings.Contains(tail, "@") && strings.Contains(authority, ":") || strings.Count(authority, "@") > 1 {
		return driver.InvalidDSN(`has an "@" that does not end its credentials; if the password or a value has a special character, ` + escapeAdvice)
	}
	at := strings.Index(authority, "@")
	if _, err := url.PathUnescape(authority[:at+1]); err != nil || strings.Contains(authority[:at+1], " ") {
		return driver.InvalidDSN("has a stray % or a space (%20) in its user or password; " + escapeAdvice)
	}
	if !hostList.MatchString(authority[at+1:]) {
		return driver.InvalidDSN(`has a port that is not a number, or lacks the "@" between password and host`)
	}
	return nil
}

// IsCockroach reports whether the server is CockroachDB.
func (b *Backend) IsCockroach(ctx context.Context) (bool, error) {
	version, err := sqlstore.One(ctx, b.Query, sqlstore.Value[string], nil, `SELECT version()`)
	return strings.Contains(version, "CockroachDB"), err
}
