package metastore_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/memory"
)

func TestOpenForgivesPasting(t *testing.T) {
	for _, dsn := range []string{"memory://", "MEMORY://", "  memory://\r\n", "\ufeffMemory:"} {
		store, err := metastore.Open(t.Context(), dsn)
		require.NoError(t, err, "%q", dsn)
		require.NoError(t, store.Close())
	}
}

func TestOpenNamesTheCause(t *testing.T) {
	for dsn, want := range map[string]string{
		"":                            "is empty",
		"meta.db":                     "has no scheme; for a file write sqlite:PATH",
		"/var/lib/meta.db":            "has no scheme",
		`C:\data\meta.db`:             "has no scheme",
		"host=db password=hunter2:x":  "has no scheme",
		`"postgres://u:hunter2@h/db"`: "quotation mark",
		"postgresql://u:hunter2@h/db": `metastore/backends/postgres"`,
		"mysql://u:hunter2@h/db":      `unknown scheme "mysql" (registered schemes: memory`,
		"memory://?colour=hunter2":    `unknown parameter "colour"`,
		"memory://?migrate=hunter2":   `"migrate" must be true or false`,
	} {
		_, err := metastore.Open(t.Context(), dsn)
		require.ErrorIs(t, err, metastore.ErrInvalid, dsn)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestRegisterRefusesASchemeThatIsTaken(t *testing.T) {
	assert.PanicsWithValue(t, "metastore: Register: called twice for scheme memory", func() {
		metastore.Register("Memory", func(context.Context, string, metastore.Options) (metastore.MetadataStore, error) {
			return memory.New(), nil
		})
	})
}
