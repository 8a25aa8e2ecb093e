// Package fleet runs processes of today's code and of the release's side by side on one store.
//
// Each is the program in package peer, driven over its standard input and output. Today's is the
// test binary itself, so a test package that uses this one plays [Roles] in its TestMain. The
// release's is built from git history.
//
// A [Process] offers its store to the test as a [metastore.Store], and any other method of that
// store through [Call]. A [Group] is a set of processes that run a coordinator. Calls go by name and
// a member's Config goes as JSON, so neither a new method nor a new field needs a change to the peer.
package fleet
