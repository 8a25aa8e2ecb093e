package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/callertx"
)

// ErrNoTx refuses a caller's transaction that is nil or has ended.
var ErrNoTx = fmt.Errorf("%w: tx must be an open transaction", metastore.ErrInvalid)

// CommitOffsetTx has a Store check a commit and observe it, and then calls commit with its backend.
// That must be a Backend, which is the type of the package with the given name.
func CommitOffsetTx[Backend any](ctx context.Context, name string, store *metastore.Store, offset metastore.ConsumerOffset, fence metastore.Fence,
	commit func(context.Context, Backend) error) error {
	if store == nil {
		return fmt.Errorf("%s.CommitOffsetTx: %w: store must not be nil", name, metastore.ErrInvalid)
	}
	return store.CommitOffset(callertx.With(ctx, func(ctx context.Context, backend any) error {
		if own, ok := backend.(Backend); ok {
			return commit(ctx, own)
		}
		return fmt.Errorf("%w: %w: store must be one that package %s opened, but its backend is a %T",
			metastore.ErrInvalid, errors.ErrUnsupported, name, backend)
	}), offset, fence)
}

// QueryTx runs a statement's final text in a caller's transaction.
func QueryTx(ctx context.Context, tx *sql.Tx, text string, args []any, read func(Rows) error) error {
	if tx == nil {
		return ErrNoTx
	}
	rows, err := tx.QueryContext(ctx, text, args...)
	if errors.Is(err, sql.ErrTxDone) {
		return fmt.Errorf("%w: %w", ErrNoTx, err)
	} else if err != nil {
		return err
	}
	err = read(rows)
	closeErr := rows.Close()
	return cmp.Or(rows.Err(), closeErr, err)
}
