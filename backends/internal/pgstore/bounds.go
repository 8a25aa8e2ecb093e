package pgstore

import (
	"context"

	"github.com/metastore/metastore"
)

// ListBounds implements metastore.BoundsLister.
func (b *Backend) ListBounds(ctx context.Context, topic string) ([]metastore.Bounds, error) {
	return b.Bounds(ctx, topic, b.dialect.SeeksForEachRow)
}
