package main

import (
	"slices"
	"strings"
)

// slowUnderRace selects the backends' tests that the race detector makes about eight times dearer for
// little: they move much data, or order their steps one at a time.
const slowUnderRace = `^TestIdleGroup|^TestConformanceWithoutHints|^TestConformance/^(Races|LostReplies|Faults|Leaks|Paging|Limits|Model)$`

// uninstrumentedSQLite leaves the race detector out of SQLite itself. That is translated C, whose memory is
// outside Go's heap, so the detector only slows it. Its driver is instrumented.
var uninstrumentedSQLite = []string{"-gcflags=modernc.org/sqlite/lib=-race=false", "-gcflags=modernc.org/libc/...=-race=false"}

// passes returns the arguments of each go test, so that every test runs once: those that use the servers, and
// those that need none or start their own. If args has -race, the slow tests run without it, and so do the
// coordinator's pure parts, which start no goroutine.
func passes(args, packages []string, rows []*row) (onServers, apart [][]string) {
	add := func(list *[][]string, args []string, selects func(name string) bool) {
		if chosen := slices.DeleteFunc(slices.Clone(packages), func(name string) bool { return !selects(name) }); len(chosen) > 0 {
			*list = append(*list, slices.Concat(args, chosen))
		}
	}
	plain := withoutRace(args)
	if len(plain) == len(args) {
		onServers = [][]string{slices.Concat(args, packages)}
	} else {
		args = slices.Concat(args, uninstrumentedSQLite)
		pure := func(name string) bool { return strings.HasPrefix(name, module+"/coordinator/internal/") }
		add(&onServers, slices.Concat(args, []string{"-skip", slowUnderRace}), func(name string) bool { return !pure(name) })
		// With more than two packages at once, CockroachDB's gets too small a share and ends long after the rest.
		add(&onServers, slices.Concat(plain, []string{"-p=2", "-run", slowUnderRace}), func(name string) bool {
			return slices.ContainsFunc(allRows(), func(r *row) bool { return r.pkg() == name })
		})
		add(&apart, plain, pure)
	}
	// The rest are modules of their own.
	for _, r := range rows {
		if r.install != nil {
			apart = append(apart, slices.Concat([]string{"-C", "examples/" + r.folder}, plain))
		}
	}
	if withMemory(rows) {
		apart = append(apart, slices.Concat([]string{"-C", "examples/kafka"}, args), slices.Concat([]string{"-C", "internal/testing/browser"}, plain))
	}
	return onServers, apart
}

func withoutRace(args []string) []string {
	return slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "-race" })
}
