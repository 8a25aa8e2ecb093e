// Command metastore checks, inspects and moves metastore stores. Run "metastore help".
package main

import (
	_ "github.com/metastore/metastore/backends/all"
	"github.com/metastore/metastore/cli"
)

func main() { cli.Main() }
