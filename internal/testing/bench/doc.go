// Package bench is behind "make bench". Its benchmarks race the SDK against a plain hand-written
// version and against the bare statement, in alternating slices of one run, so that a noisy machine
// slows all of them alike. A table of the ratios follows the benchmarks' own lines.
package bench
