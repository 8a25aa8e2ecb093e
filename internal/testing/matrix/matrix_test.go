package main

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore/internal/testing/servers"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func TestChoose(t *testing.T) {
	rows, err := choose(" Postgres, sqlite")
	require.NoError(t, err)
	assert.Equal(t, "sqlite,postgres", names(rows))
	_, err = choose("mysql")
	assert.ErrorContains(t, err, `"mysql"`)
}

func TestAMissingServerFailsOnlyCI(t *testing.T) {
	t.Setenv(testenv.Postgres.Variable(), "")
	rows := []*row{{Backend: testenv.Postgres, start: func(context.Context) (*servers.Server, error) { return nil, errors.New("injected") }}}
	_, stop := startServers(t.Context(), rows)
	stop()
	assert.NoError(t, missingServers(rows, false))
	assert.ErrorContains(t, missingServers(rows, true), "postgres")

	var out strings.Builder
	require.NoError(t, newResults(&out).summarise(rows))
	assert.Regexp(t, `postgres +NO SERVER +NOT RUN`, out.String())
}

func TestResultsShowFailuresAndRefuseSkippedCases(t *testing.T) {
	rows, err := choose("sqlite")
	require.NoError(t, err)
	var out strings.Builder
	results := newResults(&out)
	for _, e := range []event{
		{Action: "output", Test: "TestConformance/A/Good", Output: "quiet\n"},
		{Action: "pass", Test: "TestConformance/A/Good"},
		{Action: "skip", Test: "TestConformance/A/Skipped"},
		{Action: "pass", Test: "TestConformance"},
		{Action: "output", Test: "TestHung", Output: "panic: timed out\n"},
		{Action: "fail"},
	} {
		e.Package = rows[0].pkg()
		results.note(e)
	}
	assert.ErrorContains(t, results.summarise(rows), "skipped cases on sqlite")
	assert.Contains(t, out.String(), "panic: timed out")
	assert.Contains(t, out.String(), "2 passed, 1 failed, 1 skipped")
	assert.NotContains(t, out.String(), "quiet")
}

func TestASkipIsExpectedOnlyWhereItIsListed(t *testing.T) {
	for backend, expected := range map[string]bool{"sqlite": true, "postgres": false} {
		rows, err := choose(backend)
		require.NoError(t, err)
		var out strings.Builder
		results := newResults(&out)
		for _, e := range []event{
			{Action: "pass", Test: "TestConformance/A/Good"},
			{Action: "output", Test: "TestConformance/Faults/Cut", Output: "  not checked: no proxy\n"},
			{Action: "skip", Test: "TestConformance/Faults/Cut"},
			{Action: "pass", Test: "TestConformance"},
		} {
			e.Package = rows[0].pkg()
			results.note(e)
		}
		if err := results.summarise(rows); expected {
			assert.NoError(t, err)
			assert.Regexp(t, `passed +1/2 +1 `, out.String())
		} else {
			assert.ErrorContains(t, err, "Faults/Cut: not checked: no proxy")
		}
	}
}
