package etcd

import (
	"context"
	"encoding/json"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// pageSize is how many records one request of a scan asks for.
const pageSize = 500

// txn is one attempt at a call. Each read adds a guard, so no method can forget one.
type txn struct {
	ctx context.Context
	b   *backend
	// revision is what every read sees. Until the first read it is 0, which asks for the newest.
	revision int64
	guards   []clientv3.Cmp
	writes   []clientv3.Op
}

// transact runs decide, and applies its writes if what it read is unchanged. Otherwise it runs
// decide again, which must therefore have no other effect. If decide fails, nothing is written.
func (b *backend) transact(ctx context.Context, decide func(*txn) error) error {
	_, err := b.transactAndCount(ctx, decide)
	return err
}

// transactAndCount is transact that also returns how many keys were deleted.
func (b *backend) transactAndCount(ctx context.Context, decide func(*txn) error) (deleted int, err error) {
	err = driver.Retry(ctx, func() error {
		tx := &txn{ctx: ctx, b: b}
		if err := decide(tx); err != nil || len(tx.writes) == 0 {
			return err
		}
		reply, err := tx.send(tx.guards, tx.writes)
		if err != nil {
			return tx.classify(err) // It may have applied, so it is not sent again.
		}
		if !reply.Succeeded {
			return driver.ErrAgain
		}
		for _, result := range reply.Responses {
			deleted += int(result.GetResponseDeleteRange().GetDeleted())
		}
		return nil
	})
	return deleted, err
}

// record is a key, and a pointer to the variable that receives its value.
type record struct {
	key  string
	into any
}

// get reads records in one request. The variable of a missing one is left as it is.
func (tx *txn) get(records ...record) error {
	var gets []clientv3.Op
	for _, r := range records {
		gets = append(gets, clientv3.OpGet(tx.b.prefix+r.key, clientv3.WithRev(tx.revision)))
	}
	reply, err := tx.read(gets...)
	if err != nil {
		return err
	}
	for i, r := range records {
		var modified int64 // etcd compares a missing key as 0.
		for _, kv := range reply.Responses[i].GetResponseRange().Kvs {
			modified = kv.ModRevision
			if err := decode(kv.Key, kv.Value, r.into); err != nil {
				return err
			}
		}
		// A key's version or value would not do: both can recur once it is deleted and made anew.
		tx.guards = append(tx.guards, clientv3.Compare(clientv3.ModRevision(tx.b.prefix+r.key), "=", modified))
	}
	return nil
}

// scan reads the first limit records of a span (0: all), in the order of their keys. Its guard
// fails if a key is put in the part that it read, but not if one is deleted there.
func scan[T any](tx *txn, s span, limit int) ([]T, error) {
	var values []T
	start, end := tx.b.prefix+s.start, tx.b.prefix+s.end
	for next, more := start, true; more; {
		size := pageSize
		if limit > 0 {
			size = min(size, limit-len(values))
		}
		reply, err := tx.read(clientv3.OpGet(next, clientv3.WithRange(end), clientv3.WithLimit(int64(size)), clientv3.WithRev(tx.revision)))
		if err != nil {
			return nil, err
		}
		page := reply.Responses[0].GetResponseRange()
		for _, kv := range page.Kvs {
			var value T
			if err := decode(kv.Key, kv.Value, &value); err != nil {
				return nil, err
			}
			values, next = append(values, value), string(kv.Key)+"\x00"
		}
		if more = page.More; limit > 0 && len(values) == limit {
			end, more = next, false
		}
	}
	tx.guards = append(tx.guards, clientv3.Compare(clientv3.ModRevision(start).WithRange(end), "<", tx.revision+1))
	return values, nil
}

func (tx *txn) put(key string, value any) error {
	encoded, err := json.Marshal(value)
	if err == nil {
		tx.writes = append(tx.writes, clientv3.OpPut(tx.b.prefix+key, string(encoded)))
	}
	return err
}

func (tx *txn) delete(s span) {
	tx.writes = append(tx.writes, clientv3.OpDelete(tx.b.prefix+s.start, clientv3.WithRange(tx.b.prefix+s.end)))
}

// read sends gets, and fixes the attempt's revision if they are its first.
func (tx *txn) read(gets ...clientv3.Op) (*clientv3.TxnResponse, error) {
	reply, err := tx.send(nil, gets)
	switch {
	case isTransient(err):
		return nil, driver.Again(err) // The attempt has written nothing, so it can start over.
	case err != nil:
		return nil, tx.classify(err)
	case tx.revision == 0:
		tx.revision = reply.Header.Revision
	}
	return reply, nil
}

// send makes one request. It has a timeout of its own, because the client waits for a server that
// is down for as long as the context lasts, and the caller's may never end.
func (tx *txn) send(guards []clientv3.Cmp, ops []clientv3.Op) (*clientv3.TxnResponse, error) {
	ctx, cancel := context.WithTimeout(tx.ctx, tx.b.timeout)
	defer cancel()
	return tx.b.client.Txn(ctx).If(guards...).Then(ops...).Commit()
}

func decode(key, value []byte, into any) error {
	if err := json.Unmarshal(value, into); err != nil {
		return fmt.Errorf("%w: key %q does not hold a store's record: %w", metastore.ErrIncompatible, key, err)
	}
	return nil
}
