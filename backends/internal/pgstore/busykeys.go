package pgstore

import (
	"sync"
	"time"

	"github.com/metastore/metastore"
)

// busyFor is how long a key stays busy, at least, after a caller's transaction on it.
const busyFor = time.Minute

// busyKeys are the keys on which a handle's callers have lately run transactions. On a server where
// those lock out a renewal, one statement for many such keys might never find them all free at once.
// The nil value records nothing.
type busyKeys struct {
	mu            sync.Mutex
	recent, older map[metastore.LeaseKey]bool
	since         time.Time // when recent was begun
}

func (b *busyKeys) add(key metastore.LeaseKey) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.since) > busyFor {
		b.recent, b.older, b.since = map[metastore.LeaseKey]bool{}, b.recent, time.Now()
	}
	b.recent[key] = true
}

// statements divides keys among statements: the quiet ones together, and then each busy one alone.
func (b *busyKeys) statements(keys []metastore.LeaseKey) [][]metastore.LeaseKey {
	if b == nil {
		return [][]metastore.LeaseKey{keys}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	parts := make([][]metastore.LeaseKey, 1)
	for i, key := range keys {
		if b.recent[key] || b.older[key] {
			parts = append(parts, keys[i:i+1])
		} else {
			parts[0] = append(parts[0], key)
		}
	}
	return parts
}
