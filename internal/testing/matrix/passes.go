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

// passes returns the arguments of each go test of the root module. Every test runs once. If args has
// -race, the slow tests run without it, and so do the coordinator's pure parts, which start no goroutine.
func passes(args, packages []string) (all [][]string) {
	if !slices.Contains(args, "-race") {
		return [][]string{slices.Concat(args, packages)}
	}
	add := func(args []string, selects func(name string) bool) {
		if chosen := slices.DeleteFunc(slices.Clone(packages), func(name string) bool { return !selects(name) }); len(chosen) > 0 {
			all = append(all, slices.Concat(args, chosen))
		}
	}
	pure := func(name string) bool { return strings.HasPrefix(name, module+"/coordinator/internal/") }
	add(slices.Concat(args, uninstrumentedSQLite, []string{"-skip", slowUnderRace}), func(name string) bool { return !pure(name) })
	add(slices.Concat(withoutRace(args), []string{"-run", slowUnderRace}), func(name string) bool {
		return slices.ContainsFunc(allRows(), func(r *row) bool { return r.pkg() == name })
	})
	add(withoutRace(args), pure)
	return all
}

func withoutRace(args []string) []string {
	return slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "-race" })
}
