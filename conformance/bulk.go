package conformance

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/metastore/metastore"
)

// How many calls inBulk makes at once.
const fewestWorkers, mostWorkers = 4, 32

// bulk makes n calls that must all succeed. The calls must not assert.
func (h *harness) bulk(n int, rule string, call func(i int) error) {
	h.Helper()
	h.ok(inBulk(n, call), rule)
}

// inBulk makes n calls, and doubles how many it makes at once for as long as that is much faster. A
// distant store then costs few round trips, and one on which the calls contend is not swamped.
func inBulk(n int, call func(i int) error) error {
	if n <= fewestWorkers {
		return inParallel(n, 1, call)
	}
	workers, done := fewestWorkers, 0
	// batch makes the next calls, and returns the time that each added.
	batch := func(size int) (time.Duration, error) {
		size = min(size, n-done)
		began, first := time.Now(), done
		done += size
		busy := make([]bool, size)
		err := inParallel(size, workers, func(i int) error {
			err := call(first + i)
			if busy[i] = workers > fewestWorkers && errors.Is(err, metastore.ErrUnavailable); busy[i] {
				return nil // a store may be too busy for so many, so this call is made again alone
			}
			return err
		})
		for i := range busy {
			if busy[i] && err == nil {
				workers, err = fewestWorkers, call(first+i)
			}
		}
		return time.Since(began) / time.Duration(max(size, 1)), err
	}
	best, err := batch(4 * workers)
	for err == nil && done < n && workers < mostWorkers {
		workers *= 2
		tried := workers
		var each time.Duration
		if each, err = batch(4 * workers); workers != tried || each > best*3/4 {
			workers = min(workers, tried/2)
			break
		}
		best = each
	}
	if err == nil {
		_, err = batch(n)
	}
	return err
}

// inParallel makes n calls, some at a time, and starts no more once one has failed.
func inParallel(n, workers int, call func(i int) error) error {
	var next atomic.Int64
	return errors.Join(race(min(n, workers), func(int) error {
		for i := int(next.Add(1) - 1); i < n; i = int(next.Add(1) - 1) {
			if err := call(i); err != nil {
				next.Store(int64(n))
				return err
			}
		}
		return nil
	})...)
}
