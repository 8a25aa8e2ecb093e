package cli_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/cli"
	"github.com/metastore/metastore/internal/testing/testenv"
)

// unfenced is the memory backend with one bug.
type unfenced struct{ *metastore.Store }

func (u unfenced) CommitOffset(ctx context.Context, offset metastore.ConsumerOffset, _ metastore.Fence) error {
	return u.Store.CommitOffset(ctx, offset, metastore.Unfenced)
}

func init() {
	metastore.Register("unfenced", func(ctx context.Context, dsn string, opts metastore.Options) (metastore.MetadataStore, error) {
		store, err := metastore.Open(ctx, strings.TrimPrefix(dsn, "unfenced:"), metastore.WithClock(opts.Now))
		return unfenced{store}, err
	})
}

func requireEmpty(t *testing.T, dsn string) {
	store := testenv.Open(t, dsn)
	topics, err := store.ListTopics(t.Context())
	require.NoError(t, err)
	agents, err := store.ListAgents(t.Context(), metastore.AgentFilter{IncludeStale: true})
	require.NoError(t, err)
	require.Zero(t, len(topics)+len(agents))
}

func TestConformPassesAndLeavesTheStoreEmpty(t *testing.T) {
	t.Parallel()
	dsn := testenv.Memory.DSN(t)
	result := run(t, "conform", dsn)
	assert.Regexp(t, `(?m)^Fencing +[1-9]\d* +0 +0 `, result.ok(t))
	assert.Regexp(t, `(?m)^Faults +0 +0 +[1-9]`, result.out)
	assert.Regexp(t, `NOT CHECKED: the store is in this process.*\n(\t.*\n)*\tFaults/`, result.out)
	assert.Regexp(t, `NOT CHECKED: .*--long-wait.*\n\tDurability/`, result.out)
	assert.Regexp(t, `NOT CHECKED: that migrate=false creates nothing.*\n\tReopening/`, result.out)
	assert.Contains(t, result.errOut, "] Cascades")
	requireEmpty(t, dsn)
}

func TestConformFailsABrokenBackend(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir()) // for the picture of the history
	dsn := testenv.Memory.DSN(t)
	result := run(t, "conform", "--json", "unfenced:"+dsn)
	result.fails(t, 1, "does not keep the contract")
	report := decode[struct {
		Passed     bool
		Cases      []struct{ Subject, Outcome, Message string }
		NotChecked []struct {
			Reason string
			Cases  []string
		} `json:"not_checked"`
	}](t, result.out)
	assert.False(t, report.Passed)
	require.NotEmpty(t, report.NotChecked)
	for _, n := range report.NotChecked {
		assert.NotEmpty(t, n.Reason)
		assert.NotEmpty(t, n.Cases)
	}
	failed := map[string]string{}
	for _, c := range report.Cases {
		if c.Outcome == "failed" {
			failed[c.Subject] += c.Message
		}
	}
	assert.Contains(t, failed["Fencing"], "CommitOffset")
	assert.NotContains(t, failed, "Agents")
	requireEmpty(t, dsn)
}

func TestConformRefusesAStoreThatItCannotUse(t *testing.T) {
	dsn := testenv.SQLite.DSN(t)
	store := testenv.Open(t, dsn)
	require.NoError(t, store.RegisterAgent(t.Context(), metastore.AgentInfo{ID: "mine"}))
	run(t, "conform", dsn).fails(t, 1, "holds 0 topic(s) and 1 agent(s)")
	_, err := store.GetAgent(t.Context(), "mine")
	assert.NoError(t, err)
	run(t, "conform", "sqlite::memory:").fails(t, 1, "do not see the same data")
	run(t, "conform", "").fails(t, 1, "DSN is empty")
}

// interrupter ends a context at the first sign of progress.
type interrupter func()

func (i interrupter) Write(p []byte) (int, error) {
	i()
	return len(p), nil
}

func TestAnInterruptedConformIsNoPassAndCleansUp(t *testing.T) {
	dsn := testenv.Memory.DSN(t)
	ctx, cancel := context.WithCancel(t.Context())
	var out strings.Builder
	assert.Equal(t, 1, cli.Run(ctx, []string{"conform", "--json", dsn}, nil, &out, interrupter(cancel)))
	assert.Contains(t, out.String(), `"passed": false`)
	requireEmpty(t, dsn)
}
