// Package chaos tests the backends under faults. docs/faults.md gives the method.
package chaos
