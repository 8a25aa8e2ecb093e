package pgstore

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// guarded is a write in its two forms. Its first arguments are $1 the topic, $2 the group and $3
// the partition of the lease that guards it, and $4 the handle's clock. A fence follows the rest.
type guarded struct {
	fenced, unfenced string
	own              int // how many arguments stand between the clock and the fence
}

// guard fills the {guard} of a statement that has so many arguments before the fence's two.
//
// A fenced write locks the lease's row, so that a grant comes wholly before it or wholly after.
// An unfenced one locks its partition's. A sweep deletes those rows first, and so cannot miss what
// the write adds.
//
// A frequent one returns a column rather than a constant, which lets CockroachDB commit in one phase.
func guard(arguments int, statement string) guarded {
	// The clock and the group are mentioned so that they have a type in every statement.
	const typed = `{patience} AND $2::text IS NOT NULL AND coalesce($4::int8, 0) IS NOT NULL AND `
	fenced := fmt.Sprintf(`
  EXISTS (SELECT 1 FROM {schema}topics WHERE name = $1 AND topic_id = $%d AND NOT deleting) AND
  EXISTS (SELECT 1 FROM {schema}partition_leases
          WHERE topic = $1 AND consumer_group = $2 AND partition_id = $3 AND epoch = $%d AND epoch > 0 {lock})`,
		arguments+1, arguments+2)
	const unfenced = `
  EXISTS (SELECT 1 FROM {schema}topics WHERE name = $1 AND NOT deleting) AND
  EXISTS (SELECT 1 FROM {schema}partitions WHERE topic = $1 AND partition_id = $3 {lock_exists})`
	return guarded{
		own:      arguments - 4,
		fenced:   strings.ReplaceAll(statement, "{guard}", typed+fenced),
		unfenced: strings.ReplaceAll(statement, "{guard}", typed+unfenced),
	}
}

// bind picks a write's form and puts together its arguments, with as many of own as it takes.
func (b *Backend) bind(g guarded, key metastore.LeaseKey, fence metastore.Fence, own ...any) (string, []any) {
	args := append(append(make([]any, 0, len(own)+6), key.Topic, key.ConsumerGroup, key.Partition, b.clock()), own[:g.own]...)
	if fence == metastore.Unfenced {
		return g.unfenced, args
	}
	return g.fenced, append(args, fence.TopicID, fence.Epoch)
}

// refusal says why a guarded statement changed nothing, or that it is worth another try.
func (b *Backend) refusal(ctx context.Context, key metastore.LeaseKey, fence metastore.Fence) error {
	return cmp.Or(b.CheckFence(ctx, key, fence), driver.ErrAgain)
}
