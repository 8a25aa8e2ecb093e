//go:build unix

package released

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore/cli"
	"github.com/metastore/metastore/internal/testing/fleet"
)

// breakingChanges returns the lines that the program in the folder apicheck prints.
func breakingChanges(t *testing.T, before, after string, structs ...string) []string {
	t.Helper()
	var complaint strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"run", "-C", "apicheck", ".", before, after}, structs...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "GOWORK=off"), &complaint
	out, err := cmd.Output()
	require.NoError(t, err, complaint.String())
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' })
}

func TestTheReleasedAPIIsKept(t *testing.T) {
	released, today := fleet.Trees(t)
	changes := breakingChanges(t, released, today, "Topic", "Partition", "SegmentInfo", "ConsumerOffset", "AgentInfo", "PartitionLease", "LeaseKey")
	assert.Empty(t, strings.Join(changes, "\n"), "a program written against the release would not compile: see docs/upgrading.md")
}

func TestTheAPICheckFindsEachKindOfBreak(t *testing.T) {
	fleet.Trees(t) // for its skip: a copy of the module without history also lacks the nested one
	module := func(files map[string]string) string {
		dir, tree := t.TempDir(), fstest.MapFS{"go.mod": {Data: []byte("module example.com/m\ngo 1.26\n")}}
		for name, text := range files {
			tree[name] = &fstest.MapFile{Data: []byte(text)}
		}
		require.NoError(t, os.CopyFS(dir, tree))
		return dir
	}
	before := module(map[string]string{
		"m.go": `package m
			type Store interface{ Get() }
			type Grown struct{ A int }
			type Hiding struct{ A int }
			type Reordered struct{ A, B int }
			type Kept struct{ A int }
			type Config struct{ A int }
			func Removed() {}`,
		"sub/sub.go":           "package sub; func Open(string) {}",
		"gone/gone.go":         "package gone",
		"internal/private.go":  "package internal",
		"cmd/program/start.go": "package main; func main() {}",
	})
	after := module(map[string]string{
		"m.go": `package m
			type Store interface{ Get(); Put() }
			type Grown struct{ A, B int }
			type Hiding struct{ A, b int }
			type Reordered struct{ B, A int }
			type Kept struct{ A int }
			func (Kept) Added() {}
			type Config struct{ A, Added int }`,
		"sub/sub.go":     "package sub; func Open(int) {}",
		"added/added.go": "package added",
	})
	assert.ElementsMatch(t, []string{
		"Store.Put: added",
		"Removed: removed",
		"./sub.Open: changed from func(string) to func(int)",
		"package example.com/m/gone: removed",
		"Grown: fields changed from [A] to [A B]",
		"Hiding: fields changed from [A] to [A b]",
		"Reordered: fields changed from [A B] to [B A]",
	}, breakingChanges(t, before, after, "Grown", "Hiding", "Reordered", "Kept"))
}

var (
	commandList = regexp.MustCompile(`(?s)\nAvailable Commands:\n(.*?)\n\n`)
	flagLine    = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+(?: \w+)?)`)
)

// usage lists a command and those below it, each with every flag and its type, as their help shows them.
func usage(run func(args []string) string, command ...string) []string {
	help := run(slices.Concat(command, []string{"--help"}))
	name := strings.Join(append([]string{"metastore"}, command...), " ")
	found := []string{name}
	_, flags, _ := strings.Cut(help, "\nFlags:\n")
	for _, flag := range flagLine.FindAllStringSubmatch(flags, -1) {
		found = append(found, name+" "+flag[2])
		if flag[1] != "" {
			found = append(found, name+" "+flag[1]+" for "+flag[2])
		}
	}
	if list := commandList.FindStringSubmatch(help); list != nil {
		for line := range strings.Lines(list[1]) {
			found = append(found, usage(run, slices.Concat(command, strings.Fields(line)[:1])...)...)
		}
	}
	return found
}

func TestTheReleasedCommandsAndFlagsAreKept(t *testing.T) {
	program := fleet.ReleasedCommand(t)
	released := usage(func(args []string) string {
		out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
		require.NoError(t, err, string(out))
		return string(out)
	})
	today := usage(func(args []string) string {
		var out strings.Builder
		code := cli.Run(t.Context(), args, strings.NewReader(""), &out, &out)
		require.Zero(t, code, out.String())
		return out.String()
	})
	require.Subset(t, released, []string{"metastore topics create --partitions int32", "metastore topics delete -y for --yes"}, "the help was misread")
	gone := slices.DeleteFunc(released, func(item string) bool { return slices.Contains(today, item) })
	assert.Empty(t, gone, "scripts written for the release use these")
}
