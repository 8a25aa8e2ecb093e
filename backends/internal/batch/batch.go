// Package batch orders the keys and results of AcquirePartitionLeases.
package batch

import (
	"slices"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// Granted drops the zero leases from a list, in place.
func Granted(leases []metastore.PartitionLease) []metastore.PartitionLease {
	return slices.DeleteFunc(leases, func(l metastore.PartitionLease) bool { return l.Epoch == 0 })
}

// InKeyOrder sorts a batch's keys, which is the order to lock them in, and lets acquire fill in
// the lease it gets for each. It returns those leases in the order asked, even with an error.
func InKeyOrder(keys []metastore.LeaseKey, acquire func(sorted []metastore.LeaseKey, got []metastore.PartitionLease) error) ([]metastore.PartitionLease, error) {
	got := make([]metastore.PartitionLease, len(keys))
	if slices.IsSortedFunc(keys, driver.CompareKeys) {
		err := acquire(keys, got)
		return Granted(got), err
	}
	order := make([]int, len(keys))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return driver.CompareKeys(keys[a], keys[b]) })
	sorted := make([]metastore.LeaseKey, len(keys))
	for i, asked := range order {
		sorted[i] = keys[asked]
	}
	err := acquire(sorted, got)
	leases := make([]metastore.PartitionLease, len(keys))
	for i, asked := range order {
		leases[asked] = got[i]
	}
	return Granted(leases), err
}
