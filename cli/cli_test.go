package cli_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/metastore/metastore/backends/all"
	"github.com/metastore/metastore/cli"
)

type outcome struct {
	code        int
	out, errOut string
}

func runWith(ctx context.Context, input string, args ...string) outcome {
	var out, errOut strings.Builder
	code := cli.Run(ctx, args, strings.NewReader(input), &out, &errOut)
	return outcome{code, out.String(), errOut.String()}
}

func run(t *testing.T, args ...string) outcome { return runWith(t.Context(), "", args...) }

// ok requires success and returns the output.
func (o outcome) ok(t *testing.T) string {
	t.Helper()
	require.Zero(t, o.code, o.errOut)
	return o.out
}

func (o outcome) fails(t *testing.T, code int, message string) {
	t.Helper()
	assert.Equal(t, code, o.code, o.errOut)
	assert.Contains(t, o.errOut, message)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func TestBadUsageIsExitTwoAndRepeatsNoSecret(t *testing.T) {
	run(t, "confrom").fails(t, 2, "conform")
	run(t, "conform", "--colour").fails(t, 2, "unknown flag: --colour")
	run(t, "conform", "a", "b").fails(t, 2, "metastore conform --help")
	const dsn = "postgres://u:hunter2@db/x"
	for _, misplaced := range []outcome{run(t, dsn), run(t, "help", dsn)} {
		misplaced.fails(t, 2, "unknown command")
		assert.NotContains(t, misplaced.out+misplaced.errOut, "hunter2")
	}
	assert.Contains(t, run(t, "help", "offsets", "reset").ok(t), "--to-earliest")
}
