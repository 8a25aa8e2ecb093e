package consul

import (
	"context"
	"errors"
	"sync"

	"github.com/hashicorp/consul/api"

	"github.com/metastore/metastore/driver"
)

const maxHints = 4096

// hints are the small entries that a handle last read or wrote. They may be out of date, so they
// only ever feed a write that checks them, never an answer.
type hints struct {
	mu      sync.Mutex
	entries view
}

// recall returns the entries of all the keys, or nil.
func (h *hints) recall(keys []string) view {
	h.mu.Lock()
	defer h.mu.Unlock()
	v := make(view, len(keys))
	for _, key := range keys {
		if v[key] = h.entries[key]; v[key] == nil {
			return nil
		}
	}
	return v
}

// keep replaces what is known of the keys with what a view has.
func (h *hints) keep(keys []string, v view) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.entries == nil {
		h.entries = view{}
	}
	for _, key := range keys {
		if delete(h.entries, key); v[key] == nil {
			continue
		}
		if len(h.entries) >= maxHints {
			for victim := range h.entries { // a random one
				delete(h.entries, victim)
				break
			}
		}
		h.entries[key] = v[key]
	}
}

// updateHinted is update that first tries to do without the read. guess decides from hints, and
// only a write that it proposes counts.
func (b *backend) updateHinted(ctx context.Context, keys []string, guess, decide decision) error {
	now := b.now()
	if v := b.hints.recall(keys); v != nil {
		if ops, err := guess(v, now); err == nil && len(ops) > 0 {
			if err := b.commitAndKeep(ctx, keys, v, ops); !errors.Is(err, driver.ErrAgain) {
				return err
			}
		}
	}
	return driver.Retry(ctx, func() error {
		now := b.now()
		v, err := b.read(ctx, keys...)
		if err != nil {
			return err
		}
		ops, err := decide(v, now)
		if err != nil || len(ops) == 0 {
			b.hints.keep(keys, v)
			return err
		}
		return b.commitAndKeep(ctx, keys, v, ops)
	})
}

func (b *backend) commitAndKeep(ctx context.Context, keys []string, v view, ops []*api.KVTxnOp) error {
	results, err := b.commit(ctx, ops...)
	if err != nil {
		b.hints.keep(keys, nil)
		return err
	}
	// A key's last result has its new index and session, but no value.
	after := newView(results)
	for _, op := range ops {
		if op.Value == nil {
			continue
		}
		if v[op.Key] = after[op.Key]; after[op.Key] != nil {
			after[op.Key].Value = op.Value
		}
	}
	b.hints.keep(keys, v)
	return nil
}
