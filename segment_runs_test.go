package metastore_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/memory"
)

// countingLoader stands for a backend that loads in bulk.
type countingLoader struct {
	metastore.MetadataStore
	loads []int
}

func (l *countingLoader) LoadSegments(_ context.Context, run []metastore.SegmentInfo, _ metastore.Fence) (int, error) {
	l.loads = append(l.loads, len(run))
	return min(len(run), 900), nil
}

func TestARunIsCheckedAndGoesToTheLoaderInParts(t *testing.T) {
	loader := &countingLoader{MetadataStore: memory.New()}
	store := metastore.New(metastore.New(loader))
	run := make([]metastore.SegmentInfo, 2000)
	for i := range run {
		run[i] = metastore.SegmentInfo{Topic: "t", BaseOffset: int64(i), EndOffset: int64(i)}
	}
	for want, bad := range map[string][]metastore.SegmentInfo{
		"at least one":  nil,
		"must ascend":   {run[1], run[1]},
		"one partition": {run[0], {Topic: "t", Partition: 1, BaseOffset: 5, EndOffset: 5}},
		"at run[1]":     {run[0], {Topic: "t", BaseOffset: 5}},
	} {
		err := store.AddSegments(t.Context(), bad, metastore.Unfenced)
		assert.ErrorIs(t, err, metastore.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorIs(t, store.AddSegments(t.Context(), run, metastore.Fence{}), metastore.ErrInvalid)
	require.NoError(t, store.AddSegments(t.Context(), run, metastore.Unfenced))
	assert.Equal(t, []int{1000, 1000, 200}, loader.loads)
}
