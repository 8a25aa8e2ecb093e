package dynamodb

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/metastore/metastore/backends/internal/skew"
	"github.com/metastore/metastore/driver"
)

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
	// This check comes first, because what looks like a parameter's name could be a piece of the secret.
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

var (
	hostLike   = regexp.MustCompile(`(?i)^(localhost|host\.docker\.internal|\d+(\.\d+){3}|.+\.(amazonaws\.com(\.cn)?|api\.aws|localstack\.cloud))$`)
	regionLike = regexp.MustCompile(`^(af|ap|ca|cn|eu|il|me|mx|sa|us|us-gov)-(central|(north|south)?(east|west)?)-\d$`)
)

// checkTableName returns an error if a DSN has a server or a region where the table belongs. Both are
// valid names for a table.
func checkTableName(table string) error {
	switch {
	case hostLike.MatchString(table):
		return driver.InvalidDSN("has a server's address where the table's name belongs; write dynamodb://TABLE?endpoint=URL")
	case regionLike.MatchString(table):
		return driver.InvalidDSN("has a region where the table's name belongs; write dynamodb://TABLE?region=" + table)
	}
	return nil
}
