package cockroach

import (
	"context"
	"regexp"
	"strings"

	"github.com/cockroachdb/cockroach-go/v2/crdb"

	"github.com/metastore/metastore/backends/internal/pgstore"
	"github.com/metastore/metastore/driver"
)

// now is the transaction's time. extract(epoch …) would give whole seconds on old versions.
const now = `floor(now()::decimal * 1000)::int8`

var (
	names = strings.NewReplacer("{schema}", "public.", "{read_time}", now, "{write_time}", now, "{lock}", "", "{lock_exists}", "",
		"{patience}", "true", "::int4", "::int8")
	cast = regexp.MustCompile(`(\$\d+)::(int8|text|bool)`)
)

// expand also turns a parameter's cast into a type annotation. Old versions would take a cast
// parameter inside a subquery for text.
func expand(statement string) string {
	return cast.ReplaceAllString(names.Replace(statement), "$1:::$2")
}

// No statement here changes one table twice, which current versions forbid.
var dialect = pgstore.Dialect{
	Expand:  expand,
	Retry:   retryContention,
	Step:    2000,
	Batch:   500,
	Leases:  leaseStatements,
	Grouped: groupedStatements,
	Sweeps: []string{
		sweep("partitions", "partition_id"),
		sweep("partition_leases", "consumer_group, partition_id"),
		sweep("consumer_offsets", "partition_id"),
		sweep("segments", "partition_id, end_offset"),
	},
	DeleteGroup: deleteRows("consumer_offsets", `consumer_group = $1 ORDER BY topic, partition_id LIMIT $2`),
	DeleteSegments: `
DELETE FROM {schema}segments WHERE topic = $1 AND partition_id = $3 AND end_offset < $5 AND EXISTS (SELECT 1 FROM turn)
ORDER BY end_offset LIMIT $6 RETURNING 1`,
}

func sweep(table, order string) string {
	return deleteRows(table, `topic = $1
  AND EXISTS (SELECT 1 FROM {schema}topics WHERE name = $1 AND topic_id = $2 AND deleting) ORDER BY `+order+` LIMIT $3`)
}

func deleteRows(table, selection string) string {
	return `WITH gone AS (DELETE FROM {schema}` + table + ` WHERE ` + selection + ` RETURNING 1) SELECT count(*) FROM gone`
}

// retryContention repeats a statement after 40001, which means that it was rolled back. It does
// not after 40003, which means that it may have applied.
func retryContention(ctx context.Context, statement func() error) error {
	return crdb.ExecuteCtx(crdb.WithRetryPolicy(ctx, jittered{}), func(context.Context, ...any) error { return statement() })
}

// jittered paces cockroach-go's retries. Its own policies have no jitter, so rivals stay in step.
type jittered struct{}

func (jittered) NewRetry() crdb.RetryFunc { return driver.NetworkRetry().Delays() }
