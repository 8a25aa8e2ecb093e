// Command metastore checks, inspects and moves metastore stores. Run "metastore help".
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	_ "github.com/metastore/metastore/backends/all"
	"github.com/metastore/metastore/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // the first signal lets a command clean up; a second ends it
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
