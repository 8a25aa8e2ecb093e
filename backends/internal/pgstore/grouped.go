package pgstore

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/coalesce"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

// GroupedStatements each make many callers' writes of one kind. Their arguments are arrays in the
// order of arrival: $1 topics, $2 groups, $3 partitions, $5 the fences' topic IDs, $6 their epochs,
// $7 whether unfenced, $8 offsets and $9 metadata; $4 is the handle's clock. They select the
// position, from 1, of each write that applied, and may leave out any for any reason.
type GroupedStatements struct {
	Commit, Raise, Release string
	// Begin is for a server on which these statements cannot give up on a locked row themselves. It
	// starts the transaction that they then run in, which must yield its own locks to any other.
	Begin string
}

const (
	groupSize = 256
	// groupPatience is how long a statement may keep later writes waiting, as on a dead connection.
	groupPatience = 250 * time.Millisecond
	// groupTimeout is how long a statement after Begin may take before its writes go alone.
	groupTimeout = 500 * time.Millisecond
)

// write is a commit, a watermark or a release.
type write struct {
	key      metastore.LeaseKey
	fence    metastore.Fence
	offset   int64
	metadata string
}

// frequent makes one kind of write.
type frequent func(context.Context, write) error

// newFrequent tries a write along with whatever others are waiting. One that did not apply there
// is tried again alone, under its own context, which is where refusals are explained and blocked
// rows are waited for.
func (b *Backend) newFrequent(single guarded, grouped string) frequent {
	alone := func(ctx context.Context, w write) error {
		return driver.Retry(ctx, func() error {
			statement, args := b.bind(single, w.key, w.fence, w.offset, w.metadata)
			if applied, err := b.exec(ctx, statement, args...); applied || err != nil {
				return err
			}
			return b.refusal(ctx, w.key, w.fence)
		})
	}
	queue := coalesce.New(groupSize, groupPatience, func(ctx context.Context, batch []*coalesce.Write[write]) {
		b.runGroup(ctx, single, grouped, batch)
	})
	return func(ctx context.Context, w write) error {
		if err := queue.Do(ctx, w); !errors.Is(err, driver.ErrAgain) {
			return err
		}
		return alone(ctx, w)
	}
}

// runGroup tries once, and gives ErrAgain to the writes that are known not to have applied.
func (b *Backend) runGroup(ctx context.Context, single guarded, grouped string, batch []*coalesce.Write[write]) {
	var (
		run       = b.runOnce
		statement string
		args      []any
	)
	if w := batch[0].Item; len(batch) == 1 {
		statement, args = b.bind(single, w.key, w.fence, w.offset, w.metadata)
	} else if statement, args = grouped, b.groupArguments(batch); b.dialect.Grouped.Begin != "" {
		run = b.runRevocably
	}
	applied, err := sqlstore.Collect(ctx, run, sqlstore.Value[int], statement, args...)
	result := driver.ErrAgain
	if err != nil && !Contended(err) && !errors.Is(err, driver.ErrAgain) {
		result = translate(err)
	}
	for _, w := range batch {
		w.Err = result
	}
	for _, position := range applied {
		if len(batch) == 1 { // the single statement returns a column, not a position
			position = 1
		}
		batch[position-1].Err = nil
	}
}

// runRevocably commits a statement only once it has answered. Until then nothing can have applied,
// so a statement that is stuck behind a locked row can be dropped and its writes made again.
func (b *Backend) runRevocably(ctx context.Context, statement string, args []any, read func(sqlstore.Rows) error) error {
	committing := false
	err := b.withConn(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		brief, cancel := context.WithTimeout(ctx, groupTimeout)
		defer cancel()
		tx, err := conn.BeginTx(brief, pgx.TxOptions{BeginQuery: b.dialect.Grouped.Begin})
		if err != nil {
			return err
		}
		if err := b.query(brief, tx, statement, args, read); err != nil {
			_ = tx.Rollback(brief) // failing that, pgx closes the connection, which rolls back too
			return err
		}
		committing = true
		return tx.Commit(ctx)
	})
	if err != nil && !committing {
		return driver.Again(err)
	}
	return err
}

func (b *Backend) groupArguments(batch []*coalesce.Write[write]) []any {
	n := len(batch)
	keys, topicIDs, epochs, unfenced := make([]metastore.LeaseKey, n), make([]string, n), make([]int64, n), make([]bool, n)
	offsets, metadata := make([]int64, n), make([]string, n)
	for i, w := range batch {
		keys[i], offsets[i], metadata[i] = w.Item.key, w.Item.offset, w.Item.metadata
		topicIDs[i], epochs[i], unfenced[i] = w.Item.fence.TopicID, w.Item.fence.Epoch, w.Item.fence == metastore.Unfenced
	}
	return append(keyArrays(keys), b.clock(), topicIDs, epochs, unfenced, offsets, metadata)
}
