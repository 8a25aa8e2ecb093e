package cockroach

import (
	"strings"
	"sync/atomic"
	"testing"
)

// SpoilHints makes the server refuse every hinted statement of the stores that the test opens, by
// joining topics on an expression that no index serves. The statements without hints are the product's
// own. It returns the count of refusals. The test must not be parallel.
func SpoilHints(t *testing.T) *atomic.Int64 {
	const indexed, unindexed = "ON t.name = ", "ON t.name || '' = "
	original := dialect
	t.Cleanup(func() { dialect = original })
	var refusals atomic.Int64
	dialect.Expand = func(s string) string { return strings.ReplaceAll(original.Expand(s), indexed, unindexed) }
	dialect.WithoutHints = func(s string) string { return original.WithoutHints(strings.ReplaceAll(s, unindexed, indexed)) }
	dialect.HintRefused = func(err error) bool {
		refused := original.HintRefused(err)
		if refused {
			refusals.Add(1)
		}
		return refused
	}
	return &refusals
}

// ForbidFallback makes a refused hint an error in the stores that the test opens. The test must not be parallel.
func ForbidFallback(t *testing.T) {
	original := dialect
	t.Cleanup(func() { dialect = original })
	dialect.HintRefused = nil
}

// TakeIsolationFrom makes the stores that the test opens read their isolation level with another
// statement, since old versions have no level but SERIALIZABLE. The test must not be parallel.
func TakeIsolationFrom(t *testing.T, statement string) {
	original := dialect
	t.Cleanup(func() { dialect = original })
	dialect.SelectIsolation = statement
}
