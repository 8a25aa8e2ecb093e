package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/transfer"
)

const (
	allowLiveHelp = "read a source that has live leases; the result is then no snapshot"
	mergeHelp     = "write beside the destination's other topics and live agents"
	replaceHelp   = "delete a destination topic of the same name that differs"
)

// move runs a transfer with a progress bar, and adds the flag that would lift a refusal.
func (a *app) move(ctx context.Context, opts transfer.Options, run func(transfer.Options) (transfer.Summary, error)) (transfer.Summary, error) {
	if opts.Replace {
		if err := a.confirm(ctx, "Delete any topic of the destination that has a copied topic's name and differs from it?"); err != nil {
			return transfer.Summary{}, err
		}
	}
	bar := progress{out: a.errOut}
	opts.Progress = bar.update
	summary, err := run(opts)
	bar.clear()
	switch {
	case errors.Is(err, transfer.ErrLiveLeases):
		err = fmt.Errorf("%w\nStop the agents, or pass --allow-live", err)
	case errors.Is(err, transfer.ErrOtherData):
		err = fmt.Errorf("%w\nName an empty store, or pass --merge", err)
	case errors.Is(err, transfer.ErrTopicDiffers):
		err = fmt.Errorf("%w\nDelete it, or pass --replace", err)
	case err != nil && (ctx.Err() != nil || errors.Is(err, metastore.ErrUnavailable)):
		err = fmt.Errorf("%w\nThe same command can be run again", err)
	}
	return summary, err
}

func sentence(verb string, s transfer.Summary) string {
	return fmt.Sprintf("%s and verified %d topic(s), %d watermark(s), %d segment(s) and %d offset(s).", verb, s.Topics, s.Watermarks, s.Segments, s.Offsets)
}

func (a *app) copy() *cobra.Command {
	var opts transfer.Options
	command := &cobra.Command{
		Use: "copy FROM TO", Short: "Copy topics, watermarks, segments and offsets to another store", Args: operands("FROM", "TO"),
		Long: `Copy topics, watermarks, segments and offsets to another store, which is created if it is missing.
Every epoch granted there is above those granted before. Run it again after an interruption.`,
		Example: "  metastore copy sqlite:meta.db postgres://app@db/app",
		RunE: a.action(func(ctx context.Context, args []string) error {
			return with(ctx, args[0], existing, func(from *metastore.Store) error {
				return with(ctx, args[1], creating, func(to *metastore.Store) error {
					summary, err := a.move(ctx, opts, func(opts transfer.Options) (transfer.Summary, error) { return transfer.Copy(ctx, from, to, opts) })
					if err != nil {
						return err
					}
					return done(a, summary, sentence("Copied", summary))
				})
			})
		}),
	}
	command.Flags().BoolVar(&opts.AllowLive, "allow-live", false, allowLiveHelp)
	command.Flags().BoolVar(&opts.Merge, "merge", false, mergeHelp)
	command.Flags().BoolVar(&opts.Replace, "replace", false, replaceHelp)
	return command
}

func (a *app) export() *cobra.Command {
	var opts transfer.Options
	command := &cobra.Command{
		Use: "export [FILE]", Short: "Write the store to a file, or to standard output", Args: cobra.MaximumNArgs(1),
		Example: "  metastore export backup.jsonl\n  metastore export | gzip > backup.jsonl.gz",
		RunE: a.onStore(func(ctx context.Context, store *metastore.Store, args []string) error {
			var summary transfer.Summary
			write := func(w io.Writer) (err error) {
				summary, err = a.move(ctx, opts, func(opts transfer.Options) (transfer.Summary, error) { return transfer.Export(ctx, store, w, opts) })
				return err
			}
			if len(args) == 0 || args[0] == "-" {
				err := write(a.out)
				if err == nil {
					fmt.Fprintln(a.errOut, sentence("Exported", summary))
				}
				return err
			}
			if err := a.writeFile(ctx, args[0], write); err != nil {
				return err
			}
			return done(a, summary, sentence("Exported", summary))
		}),
	}
	command.Flags().BoolVar(&opts.AllowLive, "allow-live", false, allowLiveHelp)
	return command
}

func (a *app) importFile() *cobra.Command {
	var opts transfer.Options
	command := &cobra.Command{
		Use: "import FILE", Short: "Read an export into the store, which is created if it is missing", Args: operands("FILE"),
		Long:    `Read an export, or with "-" standard input, into the store. A damaged file is refused before anything is written.`,
		Example: "  metastore import backup.jsonl --dsn sqlite:restored.db\n  gunzip < backup.jsonl.gz | metastore import -",
		RunE: a.action(func(ctx context.Context, args []string) error {
			return a.readFile(args[0], func(file io.ReadSeeker) error {
				summary, err := a.move(ctx, opts, func(opts transfer.Options) (summary transfer.Summary, err error) {
					// Import checks the file too, but by then the store would have been created.
					if _, err := transfer.Check(ctx, file, opts); err != nil {
						return summary, err
					}
					err = a.withStore(ctx, creating, func(store *metastore.Store) (err error) {
						summary, err = transfer.Import(ctx, store, file, opts)
						return err
					})
					return summary, err
				})
				if err != nil {
					return err
				}
				return done(a, summary, sentence("Imported", summary))
			})
		}),
	}
	command.Flags().BoolVar(&opts.Merge, "merge", false, mergeHelp)
	command.Flags().BoolVar(&opts.Replace, "replace", false, replaceHelp)
	return command
}
