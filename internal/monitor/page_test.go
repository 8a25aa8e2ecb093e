package monitor_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/monitor"
)

// What the page does in a browser is tested in internal/testing/browser.
func TestThePageNeedsNoStoreAndAllowsNoOtherSource(t *testing.T) {
	down := func(context.Context) (*metastore.Store, error) { return nil, metastore.ErrUnavailable }
	request := func(method, path string) *httptest.ResponseRecorder {
		answer := httptest.NewRecorder()
		monitor.Handler(down, time.Minute, slog.New(slog.DiscardHandler)).ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), method, path, nil))
		return answer
	}
	page := request(http.MethodGet, "/")
	assert.Equal(t, http.StatusOK, page.Code)
	assert.Regexp(t, `^default-src 'none'; script-src 'sha256-[^' ]+'; style-src 'sha256-[^' ]+'; connect-src 'self';`, page.Header().Get("Content-Security-Policy"))
	assert.NotRegexp(t, `https?://`, page.Body.String())
	assert.Equal(t, http.StatusServiceUnavailable, request(http.MethodGet, "/page.json").Code)
	assert.Equal(t, http.StatusMethodNotAllowed, request(http.MethodPost, "/").Code)
	assert.Equal(t, http.StatusNotFound, request(http.MethodGet, "/other").Code)
}
