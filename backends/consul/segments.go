package consul

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// deletesPerStep leaves room for a fence's two checks and a page's three operations.
const deletesPerStep = maxOps - 5

type segmentRecord struct {
	ID          string    `json:"id,omitempty"`
	Topic       string    `json:"topic"`
	Partition   int32     `json:"partition"`
	BaseOffset  int64     `json:"base"`
	EndOffset   int64     `json:"end"`
	RecordCount int64     `json:"records"`
	SizeBytes   int64     `json:"bytes"`
	Bucket      string    `json:"bucket,omitempty"`
	Key         string    `json:"key,omitempty"`
	CreatedAt   time.Time `json:"created_at"`
}

func (r segmentRecord) info() metastore.SegmentInfo { return metastore.SegmentInfo(r) }

func (b *backend) segmentKey(topic string, partition int32, end int64) string {
	return b.partitionDir(segments, topic, partition) + offsetName(end)
}

// fetch returns the segments of some of a page's ends, as they were when the page was read.
func (b *backend) fetch(ctx context.Context, topic string, partition int32, p page, ends []int64) ([]metastore.SegmentInfo, error) {
	var found []metastore.SegmentInfo
	for some := range slices.Chunk(ends, maxReads) {
		keys := make([]string, len(some))
		for i, end := range some {
			keys[i] = b.segmentKey(topic, partition, end)
		}
		v, err := b.read(ctx, keys...)
		if err != nil {
			return nil, err
		}
		for _, key := range keys {
			// A segment never changes, so one that is no younger than the page is the one that the page lists.
			if v[key] == nil || v[key].CreateIndex > p.view[p.key].ModifyIndex && !b.pageUnchanged(ctx, p) {
				return nil, driver.ErrAgain
			}
			r, err := decode[segmentRecord](v, key)
			if err != nil {
				return nil, err
			}
			found = append(found, r.info())
		}
	}
	return found, nil
}

// pageUnchanged reports whether a page is known to be unchanged. After "consul kv import" a segment can
// be younger than its page without having been replaced.
func (b *backend) pageUnchanged(ctx context.Context, p page) bool {
	_, err := b.query(ctx, p.view.check(p.key))
	return err == nil
}

func (b *backend) AddSegment(ctx context.Context, segment metastore.SegmentInfo, fence metastore.Fence) error {
	segment.CreatedAt = driver.OrNow(segment.CreatedAt, b.now())
	topic, partition := segment.Topic, segment.Partition
	return b.retry(ctx, func(ctx context.Context) error {
		p, checks, err := b.findPage(ctx, topic, partition, segment.BaseOffset, fence)
		if err != nil {
			return err
		}
		later := p.from(segment.BaseOffset)
		next, err := b.fetch(ctx, topic, partition, p, later[:min(1, len(later))])
		if err != nil {
			return err
		}
		if store, err := driver.PlaceSegment(segment, next); !store {
			return err
		}
		// The swap of the page keeps the verdict of driver.PlaceSegment: an overlapping segment would
		// have rewritten that page.
		ops := append(checks, set(b.segmentKey(topic, partition, segment.EndOffset), encode(segmentRecord(segment))))
		_, err = b.commit(ctx, append(ops, p.insert(segment.EndOffset)...)...)
		return err
	})
}

func (b *backend) ListSegments(ctx context.Context, topic string, partition int32, from int64, limit int) ([]metastore.SegmentInfo, error) {
	if limit == 0 {
		if from == 0 {
			return b.allSegments(ctx, topic, partition)
		}
		limit = math.MaxInt
	}
	var found []metastore.SegmentInfo
	err := b.eachPage(ctx, topic, partition, metastore.Unfenced, &from, func(ctx context.Context, p page, _ []*api.KVTxnOp) (bool, error) {
		ends := p.from(from)
		some, err := b.fetch(ctx, topic, partition, p, ends[:min(limit-len(found), len(ends))])
		if found = append(found, some...); err != nil || p.isTail() || len(found) == limit || p.index[p.at] == math.MaxInt64 {
			return false, err
		}
		from = p.index[p.at] + 1
		return true, nil
	})
	return found, err
}

func (b *backend) allSegments(ctx context.Context, topic string, partition int32) ([]metastore.SegmentInfo, error) {
	dir := b.partitionDir(segments, topic, partition)
	v, err := b.read(ctx, b.key(topicHeaders, topic), dir)
	if err == nil {
		_, err = b.headerFor(v, topic, partition)
	}
	if err != nil {
		return nil, err
	}
	return decodeAll(v, dir, segmentRecord.info)
}

func (b *backend) DeleteSegmentsBefore(ctx context.Context, topic string, partition int32, offset int64, fence metastore.Fence) (deleted int, err error) {
	err = b.eachPage(ctx, topic, partition, fence, new(int64(0)), func(ctx context.Context, p page, ops []*api.KVTxnOp) (bool, error) {
		expired := len(p.ends) - len(p.from(offset))
		n := min(expired, deletesPerStep)
		if n == 0 {
			return false, nil
		}
		for _, end := range p.ends[:n] {
			ops = append(ops, remove(b.segmentKey(topic, partition, end)))
		}
		if _, err := b.commit(ctx, append(ops, p.drop(n)...)...); err != nil {
			return false, err
		}
		deleted += n
		return n < expired || n == len(p.ends) && !p.isTail(), nil
	})
	return deleted, err
}

// eachPage gives step the page for *offset and the fence's checks, for as long as it asks for more.
// It does not carry on into a new topic of the same name.
func (b *backend) eachPage(ctx context.Context, topic string, partition int32, fence metastore.Fence, offset *int64, step func(context.Context, page, []*api.KVTxnOp) (more bool, err error)) (err error) {
	topicID := ""
	for more := true; more && err == nil; {
		err = b.retry(ctx, func(ctx context.Context) error {
			p, checks, err := b.findPage(ctx, topic, partition, *offset, fence)
			if err != nil {
				return err
			}
			if topicID != "" && topicID != p.topicID {
				return driver.ErrNoPartition
			}
			topicID = p.topicID
			more, err = step(ctx, p, checks)
			return err
		})
	}
	return err
}
