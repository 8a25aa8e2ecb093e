// Package released holds today's code to what has been released: its API, its command, its format
// versions, the stores and exports that it wrote, and its own code running on the same store.
// docs/upgrading.md gives the promises that these tests keep.
//
// Each folder of testdata is one release's, and is never changed. A release that stores something
// new adds a folder, with the servers running:
//
//	go run ./internal/testing/matrix exec go test ./internal/testing/released -run TestWrite -write NAME
package released
