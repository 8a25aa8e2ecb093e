package pgstore

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/retry"
)

// Guarded is a write in its two forms. Its first arguments are $1 the topic, $2 the group and $3
// the partition of the lease that guards it, and $4 the handle's clock. A fence follows the rest.
type Guarded struct{ fenced, unfenced string }

// Guard fills the {guard} of a statement that has so many arguments before the fence's two.
//
// A fenced write locks the lease's row, so that a grant comes wholly before it or wholly after.
// An unfenced one locks its partition's. A sweep deletes those rows first, and so cannot miss what
// the write adds.
func Guard(arguments int, statement string) Guarded {
	// The clock and the group are mentioned so that they have a type in every statement.
	const typed = `$2::text IS NOT NULL AND coalesce($4::int8, 0) IS NOT NULL AND `
	fenced := fmt.Sprintf(`
  EXISTS (SELECT 1 FROM {schema}topics WHERE name = $1 AND topic_id = $%d AND NOT deleting) AND
  EXISTS (SELECT 1 FROM {schema}partition_leases
          WHERE topic = $1 AND consumer_group = $2 AND partition_id = $3 AND epoch = $%d AND epoch > 0 {lock})`,
		arguments+1, arguments+2)
	const unfenced = `
  EXISTS (SELECT 1 FROM {schema}topics WHERE name = $1 AND NOT deleting) AND
  EXISTS (SELECT 1 FROM {schema}partitions WHERE topic = $1 AND partition_id = $3 {lock_exists})`
	return Guarded{
		fenced:   strings.ReplaceAll(statement, "{guard}", typed+fenced),
		unfenced: strings.ReplaceAll(statement, "{guard}", typed+unfenced),
	}
}

// bind picks a write's form and puts together its arguments.
func (b *Backend) bind(write Guarded, key metastore.LeaseKey, fence metastore.Fence, own ...any) (string, []any) {
	args := append(append(make([]any, 0, len(own)+6), key.Topic, key.ConsumerGroup, key.Partition, b.clock()), own...)
	if fence == metastore.Unfenced {
		return write.unfenced, args
	}
	return write.fenced, append(args, fence.TopicID, fence.Epoch)
}

// write runs a guarded statement that returns a row if it applied.
func (b *Backend) write(ctx context.Context, write Guarded, key metastore.LeaseKey, fence metastore.Fence, own ...any) error {
	return retry.Network.Do(ctx, func() error {
		statement, args := b.bind(write, key, fence, own...)
		if applied, err := b.exec(ctx, statement, args...); applied || err != nil {
			return err
		}
		return b.refusal(ctx, key, fence)
	})
}

// refusal says why a guarded statement changed nothing, or that it is worth another try.
func (b *Backend) refusal(ctx context.Context, key metastore.LeaseKey, fence metastore.Fence) error {
	return cmp.Or(b.CheckFence(ctx, key, fence), retry.ErrAgain)
}
