// Package conformance checks that a backend keeps the metastore contract. A backend's tests make
// one call:
//
//	func TestConformance(t *testing.T) {
//		conformance.Run(t, func(t *testing.T) string {
//			return "mystore://" + t.TempDir()
//		})
//	}
//
// Each case is a subtest named Subject/Rule, so -run TestConformance/Fencing selects a subject.
// Cases write through one handle and read through another, and most move an injected clock, which
// the backend must honour (see [metastore.Options]). No case is optional, except that those of
// UpdateTopic skip on a backend that is no [metastore.TopicUpdater].
//
// Beside the named rules, the subject Model compares random sequences of calls with the memory
// backend, and Linearizability checks a history of racing calls. [Check] runs it all without go test.
package conformance

import (
	"context"
	"testing"

	"github.com/metastore/metastore"
)

// Run checks a backend, one case after another. newDSN names a new, empty store at each call, and
// is called once per case. The suite opens that store several times, with and without
// [metastore.WithClock], and every handle must see the same data.
func Run(t *testing.T, newDSN func(t *testing.T) string, opts ...Option) {
	t.Helper()
	cfg := configure(opts)
	for _, s := range subjects {
		t.Run(s.name, func(t *testing.T) {
			for _, c := range s.cases {
				t.Run(c.name, func(t *testing.T) { s.run(t.Context(), t, cfg, newDSN(t), c) })
			}
		})
	}
}

type testCase struct {
	name  string
	check func(*harness)
}

type subject struct {
	name  string
	cases []testCase
	// unopened cases start with no handle, since opening is what they check.
	unopened bool
}

var subjects = []subject{
	{name: "CAS", cases: casCases},
	{name: "Expiry", cases: expiryCases},
	{name: "Epochs", cases: epochCases},
	{name: "Fencing", cases: fencingCases},
	{name: "Cascades", cases: cascadeCases},
	{name: "Topics", cases: topicCases},
	{name: "Segments", cases: segmentCases},
	{name: "Offsets", cases: offsetCases},
	{name: "Agents", cases: agentCases},
	{name: "Limits", cases: limitCases},
	{name: "Paging", cases: pagingCases},
	{name: "Concurrency", cases: concurrencyCases},
	{name: "Reopening", cases: reopeningCases, unopened: true},
	{name: "UpdateTopic", cases: updateCases},
	{name: "Batch", cases: batchCases},
	{name: "Model", cases: modelCases},
	{name: "Linearizability", cases: linearizabilityCases},
}

// run checks one case against the empty store that dsn names, and closes every handle it opened.
func (s subject) run(ctx context.Context, r reporter, cfg config, dsn string, c testCase) {
	ctx, cancel := context.WithTimeout(ctx, cfg.timeout)
	defer cancel()
	h := &harness{reporter: r, cfg: cfg, ctx: ctx, dsn: dsn}
	defer h.cleanUp()
	if !s.unopened {
		h.connect(metastore.WithClock(h.now))
	}
	c.check(h)
}
