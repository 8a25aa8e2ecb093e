package conformance

import (
	"errors"
	"slices"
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

// addAll stores ascending segments of one partition that a case needs. It adds them in runs if a trial
// run shows that to be much faster than one at a time, and otherwise in parallel.
func (h *harness) addAll(all []metastore.SegmentInfo, rule string) {
	h.Helper()
	if trial := 32; len(all) > 2*trial {
		began := time.Now()
		h.ok(h.a.AddSegment(h.ctx, all[0], metastore.Unfenced), rule)
		single := time.Since(began)
		h.ok(h.a.AddSegments(h.ctx, all[1:trial], metastore.Unfenced), rule)
		if all = all[trial:]; time.Since(began) < 8*single {
			for run := range slices.Chunk(all, 8*trial) {
				h.ok(h.a.AddSegments(h.ctx, run, metastore.Unfenced), rule)
			}
			return
		}
	}
	h.bulk(len(all), rule, func(i int) error { return h.a.AddSegment(h.ctx, all[i], metastore.Unfenced) })
}

// inBulk makes n calls, and doubles how many it makes at once for as long as that is much faster, so
// that a distant store costs few round trips. There, calls that contend can starve one another until
// one is ErrUnavailable. That call and the rest are then made one at a time.
func inBulk(n int, call func(i int) error) error {
	made, errs := make([]bool, n), make([]error, n)
	next := 0
	// batch makes the next calls, and returns the time that each added.
	batch := func(size, workers int) (time.Duration, error) {
		began, first := time.Now(), next
		next = min(n, next+size)
		err := inParallel(next-first, workers, func(i int) error {
			errs[first+i] = call(first + i)
			made[first+i] = errs[first+i] == nil
			return errs[first+i]
		})
		return time.Since(began) / time.Duration(max(next-first, 1)), err
	}
	if n > fewestWorkers {
		workers := fewestWorkers
		best, err := batch(4*workers, workers)
		for err == nil && next < n && workers < mostWorkers {
			var each time.Duration
			if each, err = batch(8*workers, 2*workers); each > best*3/4 {
				break
			}
			best, workers = each, 2*workers
		}
		if err == nil {
			_, err = batch(n, workers)
		}
		refused := slices.ContainsFunc(errs, func(err error) bool { return err != nil && !errors.Is(err, metastore.ErrUnavailable) })
		if refused || err != nil && !errors.Is(err, metastore.ErrUnavailable) {
			return err
		}
	}
	for i := range n {
		if !made[i] {
			if err := call(i); err != nil {
				return err
			}
		}
	}
	return nil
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
