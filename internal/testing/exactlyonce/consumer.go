// Package exactlyonce holds the code of docs/exactly-once.md, and the tests of CommitOffsetTx across
// the SQL backends. The chaos tests run its consumer in processes.
package exactlyonce

import (
	"context"
	"database/sql"
	"errors"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator"
)

// ResultColumns have no unique key, so that a duplicate would show.
const ResultColumns = `(partition_id int8 NOT NULL, record_offset int8 NOT NULL, result text NOT NULL)`

// CommitFunc is sqlite.CommitOffsetTx, or the CommitOffsetSQLTx of postgres or cockroach.
type CommitFunc func(context.Context, *metastore.Store, *sql.Tx, metastore.ConsumerOffset, metastore.Fence) error

// Consumer writes its results to the store's own database.
type Consumer struct {
	Store          *metastore.Store
	DB             *sql.DB
	CommitOffsetTx CommitFunc
	// Table is the name of a table with ResultColumns.
	Table string
	// Process waits for the record at an offset, and returns its result.
	Process func(ctx context.Context, partition int32, offset int64) (string, error)
}

// Handle is a coordinator's handler.
func (c Consumer) Handle(ctx context.Context, a *coordinator.Assignment) error {
	fence := a.Fence()
	offset, err := c.resume(ctx, fence)
	for ; err == nil; offset++ {
		var result string
		if result, err = c.Process(ctx, fence.Partition, offset); err == nil {
			err = c.apply(ctx, fence, offset, result)
		}
	}
	return err // the coordinator starts the handler again, if it still has the lease
}

func (c Consumer) apply(ctx context.Context, fence metastore.Fence, offset int64, result string) error {
	tx, err := c.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := c.CommitOffsetTx(ctx, c.Store, tx, offsetOf(fence, offset+1), fence); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `INSERT INTO `+c.Table+` VALUES ($1, $2, $3)`, fence.Partition, offset, result); err != nil {
		return err
	}
	return tx.Commit()
}

// resume returns the next offset to read. A COMMIT that failed may still be on its way, so it
// first waits for any earlier transaction, by making a commit and rolling it back.
func (c Consumer) resume(ctx context.Context, fence metastore.Fence) (int64, error) {
	tx, err := c.DB.BeginTx(ctx, nil)
	if err != nil {
		return 0, err
	}
	if err := errors.Join(c.CommitOffsetTx(ctx, c.Store, tx, offsetOf(fence, 0), fence), tx.Rollback()); err != nil {
		return 0, err
	}
	committed, err := c.Store.GetCommittedOffset(ctx, fence.ConsumerGroup, fence.Topic, fence.Partition)
	if errors.Is(err, metastore.ErrNotFound) {
		return 0, nil
	}
	return committed.Offset, err
}

func offsetOf(f metastore.Fence, next int64) metastore.ConsumerOffset {
	return metastore.ConsumerOffset{ConsumerGroup: f.ConsumerGroup, Topic: f.Topic, Partition: f.Partition, Offset: next}
}
