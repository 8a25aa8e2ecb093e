package dynamodb_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/metastore/metastore"
)

func TestARunTakesFewTransactionsAndLeavesTheLeaseItemSmall(t *testing.T) {
	p, log, _ := newLog(t)
	const base = 1 << 50 // Long numbers make a long list of recent segments.
	var run []metastore.SegmentInfo
	for i := range int64(98) {
		run = append(run, segment(base+i, base+i))
	}
	loading := p.measure(func() error { return log.store.AddSegments(t.Context(), run, metastore.Unfenced) })
	assert.Equal(t, 2, loading.transactions+loading.writes)
	raising := p.measure(func() error { return log.store.UpdateHighWatermark(t.Context(), "orders", 0, base, metastore.Unfenced) })
	assert.Equal(t, 1, raising.writeUnits)
}
