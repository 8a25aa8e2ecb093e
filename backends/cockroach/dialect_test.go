package cockroach

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/pgstore"
)

// A server cannot be made to give these two at will, so they are injected between it and the backend.
func TestARollbackIsRetriedAndAnAmbiguousResultIsNot(t *testing.T) {
	for state, wantTries := range map[string]int{"40001": 4, "40003": 1} {
		tries := 0
		failing := dialect
		failing.Retry = func(ctx context.Context, _ func() error) error {
			return retryContention(ctx, func() error {
				if tries++; tries < 4 {
					return &pgconn.PgError{Code: state}
				}
				return nil
			})
		}
		err := pgstore.New(nil, failing, metastore.Options{}).DeregisterAgent(t.Context(), "a")
		assert.Equal(t, wantTries, tries, state)
		assert.Equal(t, state == "40003", errors.Is(err, metastore.ErrUnavailable), state)
	}
}
