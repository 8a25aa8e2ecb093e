// Command metastore-etcd is the metastore command for stores in etcd.
package main

import (
	"github.com/metastore/metastore/cli"
	_ "github.com/metastore/metastore/examples/etcd"
)

func main() { cli.Main() }
