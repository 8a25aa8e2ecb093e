package dynamodb

import (
	"slices"

	"github.com/metastore/metastore"
)

// Attributes lets the test layer check that the lists which Open judges a table by are complete.
var Attributes = slices.Concat([]string{hashKey, rangeKey}, numberAttributes, neverEmptyAttributes, maybeEmptyAttributes)

// Alias makes another store pass for DynamoDB, since a backend is named after its type's package.
type Alias struct{ *metastore.Store }
