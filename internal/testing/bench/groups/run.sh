#!/bin/sh
# Runs the benchmarks beside servers, with the long rest in a second process, and prints one table.
# The arguments are flags for both processes.
set -eu
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
go test -c -o "$work/groups"

status=0
"$work/groups" -test.bench='Rest' -test.benchtime=1x -rows="$work/rows" "$@" >"$work/rest.log" 2>&1 &
rest=$!
trap 'kill $rest; exit 130' INT TERM
# Takeover comes first, since the other process's cold start disturbs it least.
for benchmark in Takeover HandOver Changes Bytes; do
	"$work/groups" -test.bench="$benchmark" -test.benchtime=1x -rows="$work/rows" "$@" || status=1
done
wait $rest || status=1
cat "$work/rest.log"
"$work/groups" -rows="$work/rows"
exit $status
