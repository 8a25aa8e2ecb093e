package etcd

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/metastore/metastore"
)

// The keys of a store, after its prefix, and what each holds as JSON:
//
//	format/                             formatVersion
//	topics/TOPIC/                       metastore.Topic
//	partitions/TOPIC/PARTITION/         metastore.Partition, once its watermark is above 0
//	segments/TOPIC/PARTITION/ENDOFFSET/ metastore.SegmentInfo
//	offsets/TOPIC/GROUP/PARTITION/      metastore.ConsumerOffset
//	leases/TOPIC/GROUP/PARTITION/       driver.Term
//	agents/ID/                          registration
//	addresses/ADDRESS/                  the ID of the agent that has it
const (
	formatKey = "format/"

	topics     = "topics"
	partitions = "partitions"
	segments   = "segments"
	offsets    = "offsets"
	leases     = "leases"
	agents     = "agents"
	addresses  = "addresses"
)

// key escapes each part and ends it with a slash, so the keys under "orders" include none of
// "orders2", and the group "a/b" is not under the group "a". Escaping changes the order of names,
// so lists are sorted after they are read.
func key(parts ...string) string {
	var k strings.Builder
	for _, part := range parts {
		k.WriteString(url.PathEscape(part) + "/")
	}
	return k.String()
}

// number pads a number so that keys sort by it.
func number[N int32 | int64](n N) string { return fmt.Sprintf("%019d", n) }

func partitionKey(topic string, partition int32) string {
	return key(partitions, topic, number(partition))
}

func segmentKey(topic string, partition int32, endOffset int64) string {
	return key(segments, topic, number(partition), number(endOffset))
}

func offsetKey(k metastore.LeaseKey) string {
	return key(offsets, k.Topic, k.ConsumerGroup, number(k.Partition))
}

func leaseKey(k metastore.LeaseKey) string {
	return key(leases, k.Topic, k.ConsumerGroup, number(k.Partition))
}

// span is the keys from start up to, but not including, end.
type span struct{ start, end string }

// under returns the span of a key and of all that start with it. No escaped key has the byte 0xff.
func under(key string) span { return span{key, key + "\xff"} }
