// Command main is package peer as a program, for building against the release.
package main

import (
	"fmt"
	"os"

	"github.com/metastore/metastore/internal/testing/fleet/peer"
)

func main() {
	if err := peer.Serve(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
