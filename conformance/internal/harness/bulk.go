package harness

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/metastore/metastore"
)

// How many calls InBulk makes at once.
const (
	FewestWorkers = 4
	MostWorkers   = 32
)

// Bulk makes n calls that must all succeed. The calls must not assert.
func (h *Harness) Bulk(n int, rule string, call func(i int) error) {
	h.Helper()
	h.OK(InBulk(n, call), rule)
}

// AddAll stores ascending segments of one partition that a case needs. It adds them in runs if a trial
// run shows that to be much faster than one at a time, and otherwise in parallel.
func (h *Harness) AddAll(all []metastore.SegmentInfo, rule string) {
	h.Helper()
	if trial := 32; len(all) > 2*trial {
		began := time.Now()
		h.OK(h.A.AddSegment(h.Ctx, all[0], metastore.Unfenced), rule)
		single := time.Since(began)
		h.OK(h.A.AddSegments(h.Ctx, all[1:trial], metastore.Unfenced), rule)
		if all = all[trial:]; time.Since(began) < 8*single {
			for run := range slices.Chunk(all, 8*trial) {
				h.OK(h.A.AddSegments(h.Ctx, run, metastore.Unfenced), rule)
			}
			return
		}
	}
	// Neighbours that are added at once would make an optimistic backend repeat most calls.
	order := rand.New(rand.NewPCG(1, 1)).Perm(len(all))
	h.Bulk(len(all), rule, func(i int) error { return h.A.AddSegment(h.Ctx, all[order[i]], metastore.Unfenced) })
}

// InBulk makes n calls, and doubles how many it makes at once for as long as that is much faster, so
// that a distant store costs few round trips. There, calls that contend can starve one another until
// one is ErrUnavailable. That call and the rest are then made one at a time.
func InBulk(n int, call func(i int) error) error {
	made, errs := make([]bool, n), make([]error, n)
	next := 0
	// batch makes the next calls, and returns the time that each added.
	batch := func(size, workers int) (time.Duration, error) {
		began, first := time.Now(), next
		next = min(n, next+size)
		err := InParallel(next-first, workers, func(i int) error {
			errs[first+i] = call(first + i)
			made[first+i] = errs[first+i] == nil
			return errs[first+i]
		})
		return time.Since(began) / time.Duration(max(next-first, 1)), err
	}
	if n > FewestWorkers {
		workers := FewestWorkers
		best, err := batch(4*workers, workers)
		for err == nil && next < n && workers < MostWorkers {
			var each time.Duration
			if each, err = batch(8*workers, 2*workers); each > best*3/4 {
				break
			}
			best, workers = each, 2*workers
		}
		if err == nil {
			_, err = batch(n, workers)
		}
		refused := slices.ContainsFunc(errs,
			func(err error) bool { return err != nil && !errors.Is(err, metastore.ErrUnavailable) })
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

// InParallel makes n calls, some at a time, and starts no more once one has failed.
func InParallel(n, workers int, call func(i int) error) error {
	var next atomic.Int64
	return errors.Join(Race(min(n, workers), func(int) error {
		for i := int(next.Add(1) - 1); i < n; i = int(next.Add(1) - 1) {
			if err := call(i); err != nil {
				next.Store(int64(n))
				return err
			}
		}
		return nil
	})...)
}

// PastCaps are one more than each of the usual caps on a transaction.
var PastCaps = []int{26, 65, 101, 129}

// PastPage is one more than the largest of the usual caps on a page.
const PastPage = 1025
