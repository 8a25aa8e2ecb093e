package dynamodb_test

import (
	"testing"

	"github.com/metastore/metastore/conformance"
	"github.com/metastore/metastore/internal/testing/testenv/dynamodbenv"
)

// The suite runs through the layer that enforces the limits which an emulator does not.
func TestConformance(t *testing.T) {
	dynamodbenv.Backend.Server(t)
	conformance.Run(t, func(t *testing.T) string { return newProxy(t).dsn })
}
