package cli

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

func init() {
	metastore.Register("nomigrate", func(_ context.Context, dsn string, _ metastore.Options) (metastore.MetadataStore, error) {
		_, params, err := driver.SplitDSN(dsn)
		if err != nil {
			return nil, err
		}
		return nil, params.Finish()
	})
}

func TestABackendThatLacksMigrateIsToldWhoAddedIt(t *testing.T) {
	_, err := open(t.Context(), "nomigrate://store", existing)
	require.ErrorIs(t, err, metastore.ErrInvalid)
	require.ErrorContains(t, err, "This command adds migrate=false to the DSN")
}
