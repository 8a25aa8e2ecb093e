// Package browser tests the page of "metastore serve" in a real Chromium. It is a module of its own, so
// that no user's go.sum has the browser's driver.
//
// METASTORE_TEST_CHROMIUM names the browser, if it is not on PATH. Without one the tests skip, or with
// CI=true fail. METASTORE_TEST_SCREENSHOTS names a folder in which they leave pictures.
package browser
