// Package acceptance holds the tests that every durable backend must pass beyond the conformance
// suite: those that need separate processes, a DSN's parameters, or large topics.
package acceptance
