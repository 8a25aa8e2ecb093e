package kafka

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// minFetchBytes is the least that a fetch asks for. A broker sends its first batch whole, however large that is.
const minFetchBytes = 16 << 10

var errRemade = errors.New("the topic has been made anew, and the offsets in the store are those of the old one")

type partitionKey struct {
	topic     string
	partition int32
}

func (k partitionKey) asMap() map[string][]int32 { return map[string][]int32{k.topic: {k.partition}} }

// fetcher polls the member's client, and fills the feeds.
//
// Only run's goroutine adds partitions to the client and removes them, between polls. The client drops what it has
// fetched when one is removed, so a feed never gets records that were fetched for an earlier one.
type fetcher struct {
	client       *kgo.Client
	expansion    *expansion
	batchRecords int
	// pool is half of the budget. The feeds' shares add up to it, and they may exceed them while they hold less.
	pool int64
	// The limits are those of the client's options.
	fetchLimit, partitionLimit int32
	// share is a feed's part of the pool, and held the size of all the feeds' records.
	share, held atomic.Int64
	// uncopied has an element for each batch in a handler that shares its memory with a fetch.
	uncopied chan struct{}

	// active are the feeds whose partitions the client has. Only run's goroutine uses it.
	active map[partitionKey]*feed
	// lastRecordSize is the least that the next records are taken to need. Only run's goroutine uses it.
	lastRecordSize int64

	mu     sync.Mutex
	wanted map[partitionKey]*feed
	// interrupt makes run look at wanted.
	interrupt context.CancelFunc
}

func newFetcher(client *kgo.Client, expansion *expansion, cfg Config) *fetcher {
	f := &fetcher{
		client: client, expansion: expansion, batchRecords: cfg.MaxBatchRecords, pool: cfg.MaxBufferedBytes / 2,
		lastRecordSize: 1 << 10, uncopied: make(chan struct{}, maxUncopiedBatches),
		wanted: map[partitionKey]*feed{}, interrupt: func() {},
	}
	f.fetchLimit, _ = client.OptValue(kgo.FetchMaxBytes).(int32)
	f.partitionLimit, _ = client.OptValue(kgo.FetchMaxPartitionBytes).(int32)
	return f
}

// open starts to fetch a partition from an offset. The feed must be closed.
func (f *fetcher) open(key partitionKey, topicID [16]byte, offset int64) *feed {
	opened := newFeed(f, key, topicID, offset)
	f.mu.Lock()
	defer f.mu.Unlock()
	if earlier := f.wanted[key]; earlier != nil { // Its handler has outlasted its lease.
		earlier.fail(errors.New("the partition has been granted again"))
	}
	f.wanted[key] = opened
	f.interrupt()
	return opened
}

// forget stops fetching for a feed that has ended.
func (f *fetcher) forget(ended *feed) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.wanted[ended.key] == ended {
		delete(f.wanted, ended.key)
		f.interrupt()
	}
}

func (f *fetcher) feeds() []*feed {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.wanted))
}

// run fetches until ctx ends.
func (f *fetcher) run(ctx context.Context) {
	for ctx.Err() == nil {
		unchanged, interrupt := context.WithCancel(ctx)
		f.mu.Lock()
		f.interrupt = interrupt
		wanted := maps.Clone(f.wanted)
		f.mu.Unlock()

		f.assign(wanted)
		for unchanged.Err() == nil {
			if !f.poll(unchanged) {
				interrupt()
				return
			}
		}
		interrupt()
	}
	// A client that still has partitions can begin to fetch them again while it closes, which is a data race.
	left := map[string][]int32{}
	for key := range f.active {
		left[key.topic] = append(left[key.topic], key.partition)
	}
	f.client.RemoveConsumePartitions(left)
}

// assign makes the client fetch for the wanted feeds, and no others.
func (f *fetcher) assign(wanted map[partitionKey]*feed) {
	// The client remembers a topic's ID. So a topic is purged when its last feed goes, or one comes with another ID.
	added := map[string][16]byte{}
	for key, feed := range wanted {
		if f.active[key] != feed {
			added[key.topic] = feed.topicID
		}
	}
	kept := map[string]bool{}
	for key, feed := range wanted {
		if id, found := added[key.topic]; found && id != feed.topicID {
			feed.fail(errRemade)
			f.forget(feed) // Otherwise it would count as added next time, and end the others.
			delete(wanted, key)
		} else if earlier := f.active[key]; earlier != nil && earlier.topicID == feed.topicID {
			kept[key.topic] = true
		}
	}
	removed := map[string][]int32{}
	for key, feed := range f.active {
		if wanted[key] != feed {
			removed[key.topic] = append(removed[key.topic], key.partition)
		}
	}
	if len(removed) > 0 {
		f.client.RemoveConsumePartitions(removed)
		f.client.ResumeFetchPartitions(removed)
	}
	for topic := range removed {
		if !kept[topic] {
			f.client.PurgeTopicsFromConsuming(topic)
		}
	}

	f.share.Store(f.pool / int64(max(len(wanted), 1)))
	f.limitFetches()
	offsets := map[string]map[int32]kgo.Offset{}
	for key, feed := range wanted {
		if f.active[key] == feed {
			continue
		}
		if offsets[key.topic] == nil {
			offsets[key.topic] = map[int32]kgo.Offset{}
		}
		offsets[key.topic][key.partition] = kgo.NewOffset().At(feed.first)
	}
	f.client.AddConsumePartitions(offsets)
	f.active = wanted
}

// limitFetches has a fetch bring about a quarter of the pool from a broker, and a share from a partition.
func (f *fetcher) limitFetches() {
	whole := f.expansion.fetchBytes(f.pool/4, f.fetchLimit)
	f.client.UpdateFetchMaxBytes(whole, f.expansion.fetchBytes(f.share.Load(), min(whole, f.partitionLimit)))
}

// poll moves some records from the client to the feeds. It returns false if the client has been closed.
func (f *fetcher) poll(ctx context.Context) bool {
	f.limitFetches()
	for _, fetch := range f.client.PollRecords(ctx, f.pollSize()) {
		for _, topic := range fetch.Topics {
			for _, fetched := range topic.Partitions {
				if len(fetched.Records) > 0 {
					f.lastRecordSize = sizeOf(fetched.Records[0])
				}
				if feed := f.active[partitionKey{topic.Topic, fetched.Partition}]; feed != nil {
					feed.put(topic.TopicID, fetched)
					continue
				}
				if fetched.Partition >= 0 || fetched.Err == nil || errors.Is(fetched.Err, ctx.Err()) {
					continue
				}
				f.failAll(topic.Topic, fetched.Err)
				if errors.Is(fetched.Err, kgo.ErrClientClosed) {
					return false
				}
			}
		}
	}
	return true
}

// pollSize returns the number of the client's records that fill about a quarter of a share, or of the free pool.
func (f *fetcher) pollSize() int {
	const most = 4096
	size := f.lastRecordSize
	if records := f.client.BufferedFetchRecords(); records > 0 {
		size = max(size, recordOverhead+f.client.BufferedFetchBytes()/records)
	}
	room := max(f.share.Load(), f.pool-f.held.Load())
	return int(min(max(room/4/size, 1), most))
}

// failAll fails the feeds of a topic, or all of them for "".
func (f *fetcher) failAll(topic string, err error) {
	for key, feed := range f.active {
		if topic == "" || topic == key.topic {
			feed.fail(err)
		}
	}
}
