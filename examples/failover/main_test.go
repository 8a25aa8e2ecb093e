package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/testing/durable"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func TestRunsTwiceAndLeavesOtherDataAlone(t *testing.T) {
	durable.Each(t, func(t *testing.T, dsn string) {
		t.Parallel()
		store := testenv.Open(t, dsn)
		other, err := store.CreateTopic(t.Context(), metastore.Topic{Name: "orders", PartitionCount: 1})
		require.NoError(t, err)

		for range 2 {
			var out strings.Builder
			require.NoError(t, run(t.Context(), dsn, &out))
			assert.Contains(t, out.String(), "agent A registered and took 100 partitions at epoch 1")
			assert.Regexp(t, `agent A was refused: .*fenced`, out.String())
			assert.Contains(t, out.String(), "watermark of partition 0 at 300")
		}

		topics, err := store.ListTopics(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []metastore.Topic{other}, topics)
		agents, err := store.ListAgents(t.Context(), metastore.AgentFilter{IncludeStale: true})
		require.NoError(t, err)
		assert.Empty(t, agents)
	})
}
