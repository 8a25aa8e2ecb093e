//go:build unix

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/transfer"
)

func TestMovesFromSQLiteToPostgresUnderLoad(t *testing.T) {
	t.Parallel()
	to := testenv.Postgres.DSN(t)
	c := newCluster(t)
	c.start(testenv.SQLite.Fresh(t, ""), 2) // also where only PostgreSQL is selected
	l := startLoad(c)
	l.awaitProgress()
	l.awaitProgress()
	c.stop() // The clients go on trying.

	summary, err := transfer.Copy(t.Context(), c.store, testenv.Open(t, to), transfer.Options{})
	require.NoError(t, err)
	require.EqualValues(t, partitions, summary.Watermarks)

	c.start(to, 2)
	l.awaitProgress()
	l.finish()
	awaitNoOrphans(t, c.store, c.dir)
	c.stop()
}

// backup is a store as a backup job reads it. It lets the log move on before each list, and links the
// listed files into a folder, because the compactor will remove them.
type backup struct {
	*metastore.Store
	load     *load
	from, to string
}

func (b backup) ListSegments(ctx context.Context, topic string, partition int32, from int64, limit int) ([]metastore.SegmentInfo, error) {
	b.load.awaitProgress()
	segments, err := b.Store.ListSegments(ctx, topic, partition, from, limit)
	for _, s := range segments {
		if linked := os.Link(filepath.Join(b.from, s.Key), filepath.Join(b.to, s.Key)); !errors.Is(linked, fs.ErrExist) {
			err = errors.Join(err, linked)
		}
	}
	if errors.Is(err, fs.ErrNotExist) { // The compactor was quicker.
		return b.ListSegments(ctx, topic, partition, from, limit)
	}
	return segments, err
}

func TestALiveExportIsRestoredAndWrittenTo(t *testing.T) {
	t.Parallel()
	to := testenv.SQLite.DSN(t)
	original, restored := newCluster(t), newCluster(t)
	original.start(testenv.SQLite.DSN(t), 1)
	l := startProducers(original)
	l.awaitProgress()
	earlier, _ := l.seen()

	source := backup{original.store, l, topicFolder(t, original.store, original.dir), topicFolder(t, original.store, restored.dir)}
	require.NoError(t, os.MkdirAll(source.to, 0o755))
	var file bytes.Buffer
	_, err := transfer.Export(t.Context(), metastore.New(source), &file, transfer.Options{AllowLive: true})
	require.NoError(t, err)
	l.stopProducers()
	original.stop()
	acknowledged, _ := l.seen()

	_, err = transfer.Import(t.Context(), testenv.Open(t, to), bytes.NewReader(file.Bytes()), transfer.Options{
		BumpEpochs: 1000, Warn: func(warning error) { t.Error(warning) },
	})
	require.NoError(t, err)
	restored.start(to, 1)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for partition := range int32(partitions) {
		c := client(restored.addresses)
		added, err := c.produce(ctx, partition, record{Producer: "restored", Value: fmt.Sprint(partition)})
		require.NoError(t, err, "partition %d takes a record", partition)
		var found []record
		for int64(len(found)) <= added.Offset {
			page, err := c.fetch(ctx, partition, int64(len(found)), 0)
			require.NoError(t, err)
			found = append(found, page...)
		}
		require.Equal(t, []record{added}, found[added.Offset:])
		require.Subset(t, found, earlier[partition], "partition %d has all that was acknowledged before the export", partition)
		require.Subset(t, acknowledged[partition], found[:added.Offset], "partition %d has nothing that the original lacks", partition)
	}
	restored.stop()
}
