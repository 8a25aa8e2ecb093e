package consul

import (
	"testing"

	"github.com/metastore/metastore/conformance"
	"github.com/metastore/metastore/internal/testing/testenv"
)

func TestConformance(t *testing.T) {
	testenv.Consul.Server(t)
	conformance.Run(t, testenv.Consul.NewDSN)
}
