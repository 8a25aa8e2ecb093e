package skew

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/metastore/metastore"
)

func TestOnlyCertainSkewCounts(t *testing.T) {
	server := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		sent, received time.Duration // after the Date header's time
		want           string
	}{
		{0, time.Millisecond, ""},
		{-time.Minute, time.Minute, ""}, // a slow reply
		{6 * time.Second, 6 * time.Second, ""},
		{6001 * time.Millisecond, 7 * time.Second, "5.001s ahead of"},
		{-3 * time.Minute, -3 * time.Minute, "3m0s behind"},
	} {
		guard, injected := New(0, metastore.Options{}), New(0, metastore.Options{Now: time.Now})
		for _, g := range []*Guard{guard, injected} {
			g.Observe(server.Format(http.TimeFormat), server.Add(c.sent), server.Add(c.received))
			g.Observe("", server, server)
		}
		assert.NoError(t, injected.Check())
		if c.want == "" {
			assert.NoError(t, guard.Check())
		} else {
			assert.ErrorContains(t, guard.Check(), c.want)
		}
	}
}
