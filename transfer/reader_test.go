package transfer

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Another program could write such files, with good checksums.
func TestRecordsThatNoStoreCouldHoldAreRefused(t *testing.T) {
	topic := record{Type: topicRecord, Topic: "t", Partitions: 1}
	segment := func(base, end int64) record {
		return record{Type: segmentRecord, Topic: "t", BaseOffset: base, EndOffset: end}
	}
	for want, data := range map[string][]record{
		"line 2: its topic or partition": {segment(0, 1)},
		"line 3: its topic or partition": {topic, {Type: watermarkRecord, Topic: "t", Partition: 1}},
		"line 3: it is out of order":     {topic, topic},
		"line 4: it overlaps":            {topic, segment(0, 5), segment(5, 9)},
		"line 3: it is of a type":        {topic, {Type: "lease", Topic: "t"}},
		"EndOffset must be at least":     {topic, segment(5, 4)},
	} {
		var file bytes.Buffer
		w := newWriter(&file)
		require.NoError(t, w.writeAll(func(yield func(record, error) bool) {
			for _, r := range data {
				yield(r, nil)
			}
		}))
		require.NoError(t, w.close())
		_, err := Check(t.Context(), bytes.NewReader(file.Bytes()), Options{})
		assert.ErrorContains(t, err, want)
	}
}
