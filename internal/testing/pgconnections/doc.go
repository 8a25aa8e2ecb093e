// Package pgconnections tests how the PostgreSQL and CockroachDB backends use their connections.
// The tests need both backends, so beside either they would add the other's dependencies to the
// go.sum of a service.
package pgconnections
