package main

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFailuresAreNamedWithTheirCauses(t *testing.T) {
	stream, err := exec.CommandContext(t.Context(), "go", "test", "-json", "-vet=off", "./testdata/failing").CombinedOutput()
	require.Error(t, err)
	var (
		r          results
		log, table strings.Builder
	)
	require.NoError(t, r.follow(bytes.NewReader(stream), &log))
	assert.Equal(t, []failure{
		{"TestCrash", "unknown", "it did not end: panic: on fire"},
		{"TestRuns/server", "harness", "restarting the server: it exited: FATAL: in use"},
		{"TestRuns/stale", "store", "a stale read"},
		{"TestSetUp", "unknown", "no store"},
	}, r.failures())
	assert.Contains(t, log.String(), "a later error")

	require.NoError(t, r.print(&table))
	assert.Regexp(t, `flood +1, 2 FAILED, 1 skipped +0`, table.String())
	assert.Contains(t, table.String(), "1 histories: 7 calls, 2 takeovers")
	assert.Regexp(t, `TestRuns/stale +store +a stale read`, table.String())
}
