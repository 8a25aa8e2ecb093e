package consul

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/metastore/metastore/driver"
)

const (
	// maxOps is what a transaction holds before Consul 1.14.
	maxOps = 64
	// maxReads leaves room for the format key.
	maxReads       = maxOps - 1
	requestTimeout = 30 * time.Second
	harmlessTries  = 3
)

// request makes one request. Neither the api package nor net/http repeats a PUT that was sent.
func (b *backend) request(ctx context.Context, send func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := send(bounded)
	switch {
	case err == nil:
		b.heard.Store(time.Now().UnixNano())
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return b.classify(err)
}

// harmless makes a request that may apply twice, and repeats it if its connection breaks.
func (b *backend) harmless(ctx context.Context, send func(context.Context) error) (err error) {
	for range harmlessTries {
		if err = b.request(ctx, send); !connectionBroke(err) {
			break
		}
	}
	return err
}

// commit applies operations atomically. It gives driver.ErrAgain only if nothing was applied.
func (b *backend) commit(ctx context.Context, ops ...*api.KVTxnOp) ([]*api.KVPair, error) {
	return b.transact(ctx, b.request, api.QueryOptions{}, ops)
}

// query reads one snapshot from a leader that has confirmed it still leads.
func (b *backend) query(ctx context.Context, ops ...*api.KVTxnOp) ([]*api.KVPair, error) {
	return b.transact(ctx, b.harmless, api.QueryOptions{RequireConsistent: true}, ops)
}

type sender func(context.Context, func(context.Context) error) error

func (b *backend) transact(ctx context.Context, send sender, options api.QueryOptions, ops []*api.KVTxnOp) ([]*api.KVPair, error) {
	txn := make(api.TxnOps, len(ops))
	for i, op := range ops {
		txn[i] = &api.TxnOp{KV: op}
	}
	var (
		applied bool
		reply   *api.TxnResponse
		meta    *api.QueryMeta
	)
	err := send(ctx, func(ctx context.Context) (err error) {
		applied, reply, meta, err = b.client.Txn().Txn(txn, options.WithContext(ctx))
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case !applied:
		return nil, rolledBack(ops, reply.Errors)
	case options.RequireConsistent && meta.ResultsFilteredByACLs:
		return nil, errHidden
	}
	pairs := make([]*api.KVPair, 0, len(reply.Results))
	for _, result := range reply.Results {
		if result != nil && result.KV != nil {
			pairs = append(pairs, result.KV)
		}
	}
	return pairs, nil
}

// read returns one snapshot of up to maxReads keys or folders. The format key goes along: ACLs drop
// entries silently, and would otherwise make a store that may not be read look empty.
func (b *backend) read(ctx context.Context, paths ...string) (view, error) {
	format := b.formatKey()
	ops := []*api.KVTxnOp{{Verb: api.KVGet, Key: format}}
	for _, path := range paths {
		ops = append(ops, getTree(path))
	}
	var pairs []*api.KVPair
	err := driver.Retry(ctx, func() (err error) {
		pairs, err = b.query(ctx, ops...)
		return err
	})
	if err != nil {
		return nil, err
	}
	v := newView(pairs)
	if v[format] == nil {
		return nil, errHidden
	}
	return v, checkFormat(v[format])
}

// decision returns the operations that carry out a call, checks included, or none if it has
// nothing to write.
type decision func(v view, now time.Time) ([]*api.KVTxnOp, error)

// update reads keys, decides and commits, until no check fails.
func (b *backend) update(ctx context.Context, keys []string, decide decision) error {
	return driver.Retry(ctx, func() error {
		now := b.now()
		v, err := b.read(ctx, keys...)
		if err != nil {
			return err
		}
		ops, err := decide(v, now)
		if err == nil && len(ops) > 0 {
			_, err = b.commit(ctx, ops...)
		}
		return err
	})
}

// view holds entries by key.
type view map[string]*api.KVPair

func newView(pairs []*api.KVPair) view {
	v := make(view, len(pairs))
	for _, pair := range pairs {
		v[pair.Key] = pair
	}
	return v
}

// under returns the keys of the records in a folder, sorted.
func (v view) under(dir string) []string {
	var keys []string
	for key := range v {
		if strings.HasPrefix(key, dir) && strings.HasSuffix(key, suffix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// session returns the ID of the session that locks a key, or "".
func (v view) session(key string) string {
	if pair := v[key]; pair != nil {
		return pair.Session
	}
	return ""
}

// check fails the transaction unless a key is as the view has it, there or not.
func (v view) check(key string) *api.KVTxnOp {
	if pair := v[key]; pair != nil {
		return &api.KVTxnOp{Verb: api.KVCheckIndex, Key: key, Index: pair.ModifyIndex}
	}
	return &api.KVTxnOp{Verb: api.KVCheckNotExists, Key: key}
}

// swap is check and set in one operation. It leaves the key's lock as it is.
func (v view) swap(key string, value []byte) *api.KVTxnOp {
	op := &api.KVTxnOp{Verb: api.KVCAS, Key: key, Value: value}
	if pair := v[key]; pair != nil {
		op.Index = pair.ModifyIndex
	}
	return op
}

// swapLocked is swap that leaves the key locked by a session, or with "" by none.
func (v view) swapLocked(key string, value []byte, session string) []*api.KVTxnOp {
	holder := v.session(key)
	if holder == session {
		return []*api.KVTxnOp{v.swap(key, value)}
	}
	ops := []*api.KVTxnOp{v.check(key)} // lock and unlock ignore the index
	if holder != "" {
		ops = append(ops, &api.KVTxnOp{Verb: api.KVUnlock, Key: key, Value: value, Session: holder})
	}
	if session != "" {
		ops = append(ops, &api.KVTxnOp{Verb: api.KVLock, Key: key, Value: value, Session: session})
	}
	return ops
}

func set(key string, value []byte) *api.KVTxnOp {
	return &api.KVTxnOp{Verb: api.KVSet, Key: key, Value: value}
}

func remove(key string) *api.KVTxnOp     { return &api.KVTxnOp{Verb: api.KVDelete, Key: key} }
func removeTree(dir string) *api.KVTxnOp { return &api.KVTxnOp{Verb: api.KVDeleteTree, Key: dir} }
func getTree(path string) *api.KVTxnOp   { return &api.KVTxnOp{Verb: api.KVGetTree, Key: path} }

// record is what a key can hold.
type record interface {
	formatRecord | topicRecord | shape | segmentRecord | offsetRecord | agentRecord | termRecord | string | int64 | []int64
}

func encode[R record](r R) []byte {
	value, err := json.Marshal(r)
	if err != nil {
		panic(err) // only a year past 9999 fails, and Store refuses those
	}
	return value
}

// decode returns a key's record, or the zero record if the view has no such key.
func decode[R record](v view, key string) (r R, err error) {
	if pair := v[key]; pair != nil && json.Unmarshal(pair.Value, &r) != nil {
		err = foreign(key)
	}
	return r, err
}

// decodeAll returns the records in a folder, in the order of their keys.
func decodeAll[R record, T any](v view, dir string, convert func(R) T) ([]T, error) {
	var all []T
	for _, key := range v.under(dir) {
		r, err := decode[R](v, key)
		if err != nil {
			return nil, err
		}
		all = append(all, convert(r))
	}
	return all, nil
}
