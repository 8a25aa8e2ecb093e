// Package released holds stores and exports that releases wrote, with the tests that open them, so
// that what users stored stays readable.
//
// Each folder of testdata is one release's, and is never changed. A release that changes a format
// adds a folder, with the servers running:
//
//	go run ./internal/testing/matrix exec go test ./internal/testing/released -run TestWrite -write NAME
package released
