// Package cli is the metastore command.
package cli

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

// The exit codes.
const (
	exitFailure = 1
	exitUsage   = 2
)

// app is one run of the command.
type app struct {
	in          io.Reader
	out, errOut io.Writer
	json        bool
	// started is set once the arguments have been accepted, so an error before it is one of usage.
	started bool
}

// Run runs the command and returns its exit code.
func Run(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) int {
	a := &app{in: in, out: out, errOut: errOut}
	root := a.root()
	root.SetArgs(append([]string{}, args...)) // cobra takes nil to mean os.Args
	root.SetIn(in)
	root.SetOut(out)
	root.SetErr(errOut)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(errOut, "error:", printable(hideSecrets(strings.TrimPrefix(err.Error(), "metastore: "))))
	if a.started {
		return exitFailure
	}
	fmt.Fprintf(errOut, "Run '%s --help' for usage.\n", command.CommandPath())
	return exitUsage
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:           "metastore",
		Short:         "Check, inspect and move the metadata of a streaming system",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON, for scripts")
	root.AddCommand(a.conform())
	return root
}

// action makes a command's RunE.
func (a *app) action(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		a.started = true
		return run(command.Context(), args)
	}
}

var urlInText = regexp.MustCompile(`(?i)([a-z]+://)[^\s"]*(@|token=|password=)[^\s"]*`)

// hideSecrets covers a DSN that was given in the wrong place, and so is quoted back as a bad argument.
func hideSecrets(message string) string { return urlInText.ReplaceAllString(message, "$1...") }
