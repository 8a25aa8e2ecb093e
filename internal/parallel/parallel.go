// Package parallel makes many calls a few at a time.
package parallel

import (
	"sync"
	"sync/atomic"
)

// Do makes count calls, so many at once, and returns the first error. A failure stops new calls but
// lets those under way finish, so that their results are known. A call's panic is raised again in the
// caller's goroutine, where it can be recovered.
func Do(count, atOnce int, call func(i int) error) error {
	var (
		next     atomic.Int64
		failure  atomic.Pointer[error]
		panicked atomic.Pointer[any]
		workers  sync.WaitGroup
	)
	for range min(atOnce, count) {
		workers.Go(func() {
			defer func() {
				if value := recover(); value != nil {
					panicked.CompareAndSwap(nil, &value)
				}
			}()
			for failure.Load() == nil && panicked.Load() == nil {
				i := int(next.Add(1) - 1)
				if i >= count {
					return
				}
				if err := call(i); err != nil {
					failure.CompareAndSwap(nil, &err)
				}
			}
		})
	}
	workers.Wait()
	if value := panicked.Load(); value != nil {
		panic(*value)
	}
	if err := failure.Load(); err != nil {
		return *err
	}
	return nil
}
