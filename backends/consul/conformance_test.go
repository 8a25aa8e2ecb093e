package consul

import (
	"testing"

	"github.com/metastore/metastore/conformance"
	"github.com/metastore/metastore/internal/testing/testenv/consulenv"
)

func TestConformance(t *testing.T) {
	consulenv.Backend.Server(t)
	conformance.Run(t, consulenv.Backend.NewDSN)
}
