package etcd

import (
	"flag"
	"testing"

	"github.com/metastore/metastore/conformance"
)

var long = flag.Bool("long", false, "include what waits for over a minute")

func TestConformance(t *testing.T) {
	server := startServer(t)
	options := []conformance.Option{
		conformance.WithRestart(server.restart),
		conformance.WithKeyCount(countKeys),
		conformance.WithNewerFormat(plantNewerFormat),
	}
	if *long {
		options = append(options, conformance.WithLongWait())
	}
	conformance.Run(t, server.newDSN, options...)
}
