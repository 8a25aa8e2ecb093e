// Command apicheck prints, one to a line, the changes between two trees of a module that would
// break a program written against the first.
//
//	apicheck OLD NEW [STRUCT...]
//
// They are what apidiff calls incompatible in any public package, and any change to the list of
// fields of the named structs of the root package, which programs may write as unkeyed literals.
//
// It is a module of its own so that apidiff is no dependency of metastore. It reads the compiler's
// export data from the build cache, where apidiff's own command would check every dependency's source.
package main

import (
	"errors"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "apicheck:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 2 {
		return errors.New("usage: apicheck OLD NEW [STRUCT...]")
	}
	before, err := load(args[0])
	if err != nil {
		return err
	}
	after, err := load(args[1])
	if err != nil {
		return err
	}
	for _, change := range apidiff.ModuleChanges(before, after).Changes {
		if !change.Compatible {
			fmt.Println(change.Message)
		}
	}
	for _, name := range args[2:] {
		was, is := fields(before, name), fields(after, name)
		if was == nil {
			return fmt.Errorf("%s has no struct %s", args[0], name)
		}
		if !slices.Equal(was, is) {
			fmt.Printf("%s: fields changed from %v to %v\n", name, was, is)
		}
	}
	return nil
}

// load returns the packages of a tree that another module can import.
func load(dir string) (*apidiff.Module, error) {
	root, err := list(dir, "-m")
	if err != nil {
		return nil, err
	}
	module := &apidiff.Module{Path: root[0]}
	public, err := list(dir, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")
	if err != nil {
		return nil, err
	}
	public = slices.DeleteFunc(public, func(path string) bool { return strings.Contains(path+"/", "/internal/") })
	files, err := list(dir, append([]string{"-export", "-f", "{{.Export}}"}, public...)...)
	if err != nil {
		return nil, err
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(files[slices.Index(public, path)])
	})
	for _, path := range public {
		pkg, err := compiled.Import(path)
		if err != nil {
			return nil, err
		}
		module.Packages = append(module.Packages, pkg)
	}
	return module, nil
}

// list returns the lines that go list prints.
func list(dir string, args ...string) ([]string, error) {
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list in %s: %w", dir, err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n"), nil
}

// fields names the fields of a struct of the root package, exported or not, in order.
func fields(module *apidiff.Module, name string) (names []string) {
	for _, pkg := range module.Packages {
		object := pkg.Scope().Lookup(name)
		if pkg.Path() != module.Path || object == nil {
			continue
		}
		if s, ok := object.Type().Underlying().(*types.Struct); ok {
			for field := range s.Fields() {
				names = append(names, field.Name())
			}
		}
	}
	return names
}
