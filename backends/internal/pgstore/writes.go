package pgstore

import (
	"cmp"
	"context"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// WriteStatements each make one write on @partition of @topic, and return no row if they changed
// nothing.
type WriteStatements struct {
	// Commit stores @offset and @metadata for @group.
	Commit Fenceable
	// Raise raises the watermark to @offset.
	Raise Fenceable
	// Release ends the lease of @group. It has only the fenced form.
	Release Fenceable
	// AddSegment stores the segment from @base_offset to @end_offset, unless it overlaps another.
	AddSegment Fenceable
	// DeleteSegments deletes the first @limit segments that end before @offset, and selects their count.
	DeleteSegments Fenceable
}

// Fenceable is a write in its two forms. Fenced applies only if the topic's ID is @topic_id and the
// newest epoch of the lease of @group is @epoch. Unfenced applies if the partition exists.
type Fenceable struct{ Fenced, Unfenced string }

// bind picks the form for a fence, and adds the lease's key and the fence to the arguments.
func (f Fenceable) bind(key metastore.LeaseKey, fence metastore.Fence, args named) (string, named) {
	args["topic"], args["group"], args["partition"] = key.Topic, key.ConsumerGroup, key.Partition
	if fence == metastore.Unfenced {
		return f.Unfenced, args
	}
	args["topic_id"], args["epoch"] = fence.TopicID, fence.Epoch
	return f.Fenced, args
}

// explainRefusal says why a write changed nothing, or that it is worth another try.
func (b *Backend) explainRefusal(ctx context.Context, key metastore.LeaseKey, fence metastore.Fence) error {
	return cmp.Or(b.inWrite.CheckFence(ctx, key, fence), driver.ErrAgain)
}
