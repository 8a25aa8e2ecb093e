// Command main is package crowd as a program.
package main

import (
	"fmt"
	"os"

	"github.com/metastore/metastore/internal/testing/bench/groups/crowd"
)

func main() {
	if err := crowd.Serve(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
