// Command log is a partitioned log that keeps its records in files and its index in a metastore.
//
//	go run ./examples/log [DSN]
//	go run ./examples/log agent -dsn DSN -dir FOLDER [flags]
//
// The first form runs three agents, kills one under load, and shows that nothing was lost. The second
// runs one agent until it is interrupted. README.md has the HTTP API, and says why the log is safe.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/metastore/metastore"
	_ "github.com/metastore/metastore/backends/all"
)

const defaultSession = 5 * time.Second

func main() { os.Exit(run(os.Args[1:])) }

// run returns the exit code. The options are for an agent's store.
func run(args []string, opts ...metastore.Option) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var err error
	switch {
	case len(args) > 0 && args[0] == "agent":
		err = runAgent(ctx, args[1:], os.Stdout, opts...)
	case len(args) == 0 || len(args) == 1 && !strings.HasPrefix(args[0], "-"):
		err = runDemo(ctx, strings.Join(args, ""), defaultSession, os.Stdout)
	default:
		fmt.Fprintln(os.Stderr, "usage: log [DSN]\n       log agent -dsn DSN -dir FOLDER [flags]")
		return 2
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "log:", err)
		return 1
	}
	return 0
}

func runAgent(ctx context.Context, args []string, out io.Writer, opts ...metastore.Option) error {
	var cfg config
	flags := flag.NewFlagSet("log agent", flag.ExitOnError)
	dsn := flags.String("dsn", "", "the store (default $METASTORE_DSN)")
	flags.StringVar(&cfg.dir, "dir", "", "an existing folder for the segment files, which all agents share")
	flags.StringVar(&cfg.topic, "topic", "log", "the topic, which is made if it is missing")
	flags.IntVar(&cfg.partitions, "partitions", 3, "the partitions of a new topic")
	flags.DurationVar(&cfg.retention, "retention", 0, "how long a new topic keeps records (default for ever)")
	flags.StringVar(&cfg.name, "name", "", "the agent's name (default the host's)")
	flags.IntVar(&cfg.port, "port", 0, "the port on 127.0.0.1 (default any that is free)")
	flags.DurationVar(&cfg.session, "session", defaultSession, "how long a crashed agent keeps its partitions")
	flags.DurationVar(&cfg.compactEvery, "compact-every", time.Second, "how often to compact and apply retention")
	_ = flags.Parse(args) // It exits on an error.
	switch *dsn = cmp.Or(*dsn, os.Getenv("METASTORE_DSN")); {
	case *dsn == "" || cfg.dir == "" || flags.NArg() > 0:
		return errors.New("an agent needs -dsn and -dir, and takes only flags")
	case cfg.session <= 0 || cfg.compactEvery <= 0:
		return errors.New("-session and -compact-every must be above zero")
	case cfg.partitions < 1 || cfg.partitions > 1000:
		return errors.New("-partitions must be 1 to 1000")
	}
	store, err := metastore.Open(ctx, *dsn, opts...)
	if err != nil {
		return err
	}
	return errors.Join(serve(ctx, store, cfg, out), store.Close())
}
