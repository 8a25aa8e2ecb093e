// Package failing has a run of each outcome, for the report's test.
package failing

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRuns(t *testing.T) {
	run := func(name string, body func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			t.Attr("backend", "sqlite")
			t.Attr("fault", "flood")
			body(t)
		})
	}
	run("good", func(t *testing.T) { t.Attr("stats", `{"Calls":7,"Takeovers":2}`) })
	run("skipped", func(t *testing.T) { t.Skip("no right to") })
	run("server", func(t *testing.T) { t.Fatal("harness: restarting the server: it exited:\nFATAL: in use") })
	run("stale", func(t *testing.T) {
		assert.NoError(t, errors.New("a stale read"))
		require.Fail(t, "a later error")
	})
}

func TestSetUp(t *testing.T) { require.NoError(t, errors.New("no store")) }

func TestCrash(t *testing.T) {
	t.Attr("backend", "sqlite")
	t.Attr("fault", "fire")
	go panic("on fire")
	select {}
}
