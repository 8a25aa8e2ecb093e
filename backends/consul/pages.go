package consul

import (
	"context"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

const (
	pageSize = 256
	// maxPageReads bounds the reads that chase a page while writers move it.
	maxPageReads = 4
)

// page is a sorted run of a partition's EndOffsets, in a snapshot with the index that led to it.
//
// A sealed page is named for its last EndOffset, and the index lists those names. Later offsets
// are in the tail, which is never deleted. Segments leave from the low end only, so a sealed page
// keeps its last offset until it goes. The first segment that ends at or after an offset is
// therefore in the first page whose name is not below it, or else in the tail. A page gives up part
// of its range only by being rewritten, so checking the page alone excludes an overlap.
type page struct {
	view     view
	topicID  string
	dir, key string
	index    []int64
	// at is the page's place in the index, or len(index) for the tail.
	at   int
	ends []int64
}

func (p page) indexKey() string { return p.dir + "index" + suffix }
func (p page) tailKey() string  { return p.dir + "tail" + suffix }
func (p page) isTail() bool     { return p.at == len(p.index) }

// from returns the page's EndOffsets that are not below an offset.
func (p page) from(offset int64) []int64 {
	i, _ := slices.BinarySearch(p.ends, offset)
	return p.ends[i:]
}

// findPage returns the page for an offset, and the checks that a write under the fence needs. It tries
// the tail first, where appends and recent lookups land.
func (b *backend) findPage(ctx context.Context, topic string, partition int32, offset int64, fence metastore.Fence) (page, []*api.KVTxnOp, error) {
	p := page{dir: b.partitionDir(pages, topic, partition)}
	p.key = p.tailKey()
	for range maxPageReads {
		v, err := b.read(ctx, append(b.fenceKeys(topic, fence), p.indexKey(), p.key)...)
		if err != nil {
			return p, nil, err
		}
		checks, err := b.checkFence(v, topic, partition, fence)
		if err != nil {
			return p, nil, err
		}
		if p.index, err = decode[[]int64](v, p.indexKey()); err != nil {
			return p, nil, err
		}
		tried := p.key
		if p.at, _ = slices.BinarySearch(p.index, offset); p.isTail() {
			p.key = p.tailKey()
		} else {
			p.key = p.dir + offsetName(p.index[p.at])
		}
		if p.key != tried {
			continue
		}
		header, err := b.headerFor(v, topic, partition)
		if err != nil {
			return p, nil, err
		}
		p.view, p.topicID = v, header.ID
		if p.ends, err = decode[[]int64](v, p.key); err == nil && !p.isTail() && !slices.Contains(p.ends, p.index[p.at]) {
			err = foreign(p.key)
		}
		return p, checks, err
	}
	return p, nil, driver.ErrAgain
}

// insert returns the operations that add an EndOffset to the page, splitting it if it is full.
func (p page) insert(end int64) []*api.KVTxnOp {
	i, _ := slices.BinarySearch(p.ends, end)
	ends := slices.Insert(slices.Clone(p.ends), i, end)
	if len(ends) <= pageSize {
		return []*api.KVTxnOp{p.view.swap(p.key, encode(ends))}
	}
	cut := len(ends) / 2
	if i == len(p.ends) { // appends leave full pages behind
		cut = i
	}
	last := ends[cut-1]
	return []*api.KVTxnOp{
		p.view.swap(p.key, encode(ends[cut:])),
		set(p.dir+offsetName(last), encode(ends[:cut])),
		p.view.swap(p.indexKey(), encode(slices.Insert(slices.Clone(p.index), p.at, last))),
	}
}

// drop returns the operations, three at most, that take the first n EndOffsets off the first page.
func (p page) drop(n int) []*api.KVTxnOp {
	if n < len(p.ends) || p.isTail() {
		return []*api.KVTxnOp{p.view.swap(p.key, encode(p.ends[n:]))}
	}
	return []*api.KVTxnOp{p.view.check(p.key), remove(p.key), p.view.swap(p.indexKey(), encode(p.index[1:]))}
}
