package dynamodb

import "slices"

// Attributes lets the test layer check that the lists which Open judges a table by are complete.
var Attributes = slices.Concat([]string{hashKey, rangeKey}, numberAttributes, neverEmptyAttributes, maybeEmptyAttributes)
