package etcd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// bug turns a sound handle, not yet opened, into a mutant.
type bug func(*broken)

// broken is the backend with the places where a bug can go.
type broken struct {
	*backend
	settings settings
	// commitError and close wrap the methods of their names.
	commitError func(error) error
	close       func() error
	// commitFence changes the fence of each commit.
	commitFence func(*metastore.Fence)
}

func (b *broken) CommitOffset(ctx context.Context, offset metastore.ConsumerOffset, fence metastore.Fence) error {
	if b.commitFence != nil {
		b.commitFence(&fence)
	}
	return b.commitError(b.backend.CommitOffset(ctx, offset, fence))
}

func (b *broken) Close() error { return b.close() }

// opener is open with a bug.
func (infect bug) opener(ctx context.Context, dsn string, opts metastore.Options) (metastore.MetadataStore, error) {
	s, err := parseDSN(dsn)
	if err != nil {
		return nil, err
	}
	sound, err := connect(s, opts)
	if err != nil {
		return nil, err
	}
	b := &broken{backend: sound, settings: s, commitError: func(err error) error { return err }, close: sound.Close}
	infect(b)
	if err := b.checkFormat(ctx, b.settings.migrate); err != nil {
		return nil, errors.Join(err, sound.Close())
	}
	return b, nil
}

// request is a transaction on its way to etcd.
type request struct {
	*pb.TxnRequest
	ctx    context.Context
	b      *broken
	server pb.KVClient
	opts   []grpc.CallOption
}

func (r request) send() (*pb.TxnResponse, error) { return r.server.Txn(r.ctx, r.TxnRequest, r.opts...) }

// intercept makes a bug of a function that stands between the backend and etcd.
func intercept(handle func(request) (*pb.TxnResponse, error)) bug {
	return func(b *broken) {
		b.client.KV = clientv3.NewKVFromKVClient(interceptor{clientv3.RetryKVClient(b.client), b, handle}, b.client)
	}
}

type interceptor struct {
	pb.KVClient
	b      *broken
	handle func(request) (*pb.TxnResponse, error)
}

func (i interceptor) Txn(ctx context.Context, txn *pb.TxnRequest, opts ...grpc.CallOption) (*pb.TxnResponse, error) {
	return i.handle(request{txn, ctx, i.b, i.KVClient, opts})
}

// rewrite makes a bug of a change to the requests that are selected.
func rewrite(selected func(request) bool, change func(request)) bug {
	return intercept(func(r request) (*pb.TxnResponse, error) {
		if selected(r) {
			change(r)
		}
		return r.send()
	})
}

// kindOf returns the first part of a key after the store's name, such as "leases".
func kindOf(key []byte) string {
	_, rest, _ := strings.Cut(string(key), "/")
	kind, _, _ := strings.Cut(rest, "/")
	return kind
}

// put returns the request's put of a kind of record, or nil.
func (r request) put(kind string) *pb.PutRequest {
	for _, op := range r.Success {
		if put := op.GetRequestPut(); kindOf(put.GetKey()) == kind {
			return put
		}
	}
	return nil
}

func (r request) deletes(kind string) bool {
	return slices.ContainsFunc(r.Success, func(op *pb.RequestOp) bool { return kindOf(op.GetRequestDeleteRange().GetKey()) == kind })
}

func (r request) addPut(key, value string) {
	r.Success = append(r.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: []byte(value)}}})
}

// termIn decodes a term, or returns the zero Term for no value.
func termIn(value []byte) (term driver.Term) {
	_ = json.Unmarshal(value, &term)
	return term
}

// These tell a method's write by what it changes.

func anyRequest(request) bool       { return true }
func anyRead(r request) bool        { return r.Success[0].GetRequestRange() != nil }
func topicWrite(r request) bool     { return r.put(topics) != nil }
func topicDeletion(r request) bool  { return r.deletes(topics) }
func watermarkWrite(r request) bool { return r.put(partitions) != nil }
func segmentWrite(r request) bool   { return r.put(segments) != nil }
func trim(r request) bool           { return r.deletes(segments) && !topicDeletion(r) }
func commit(r request) bool         { return r.put(offsets) != nil }
func heartbeat(r request) bool      { return r.put(agents) != nil }
func deregistration(r request) bool { return r.deletes(agents) && !heartbeat(r) }
func acquire(r request) bool        { return termIn(r.put(leases).GetValue()).Incarnation != 0 }
func release(r request) bool        { return r.put(leases) != nil && !acquire(r) }

// unguarded has a write read and check a kind of record, and then apply even if that has changed.
func unguarded(write func(request) bool, kind string) bug {
	return rewrite(write, func(r request) {
		r.Compare = slices.DeleteFunc(r.Compare, func(guard *pb.Compare) bool { return kindOf(guard.Key) == kind })
	})
}

// evictionIsUnguarded takes a stale agent's address even if it has just sent a heartbeat.
var evictionIsUnguarded = rewrite(heartbeat, func(r request) {
	r.Compare = slices.DeleteFunc(r.Compare, func(guard *pb.Compare) bool {
		return kindOf(guard.Key) == agents && !bytes.Equal(guard.Key, r.put(agents).Key)
	})
})

// weakened changes a write's guards on the records that it found, given what it read of each.
func weakened(write func(request) bool, weaken func(guard *pb.Compare, read *mvccpb.KeyValue)) func(request) (*pb.TxnResponse, error) {
	type version struct {
		key      string
		revision int64
	}
	var mu sync.Mutex
	seen := map[version]*mvccpb.KeyValue{}
	return func(r request) (*pb.TxnResponse, error) {
		mu.Lock()
		for _, guard := range r.Compare {
			if read := seen[version{string(guard.Key), guard.GetModRevision()}]; read != nil && len(guard.RangeEnd) == 0 && write(r) {
				weaken(guard, read)
			}
		}
		mu.Unlock()
		reply, err := r.send()
		mu.Lock()
		defer mu.Unlock()
		for _, result := range reply.GetResponses() {
			for _, kv := range result.GetResponseRange().GetKvs() {
				seen[version{string(kv.Key), kv.ModRevision}] = kv
			}
		}
		return reply, err
	}
}

// guardedByVersion compares how often a key was written, which starts again when it is made anew.
func guardedByVersion(write func(request) bool) bug {
	return intercept(weakened(write, func(guard *pb.Compare, read *mvccpb.KeyValue) {
		guard.Target, guard.TargetUnion = pb.Compare_VERSION, &pb.Compare_Version{Version: read.Version}
	}))
}

// requireOnlyThatTheTopicExists accepts any topic of the name.
func requireOnlyThatTheTopicExists(guard *pb.Compare, _ *mvccpb.KeyValue) {
	if kindOf(guard.Key) == topics {
		guard.Result, guard.TargetUnion = pb.Compare_GREATER, &pb.Compare_ModRevision{}
	}
}

// guardedByEpoch keeps each lease's epoch in a key of its own, and has a fenced write compare its
// value. That spares the write a retry at each renewal, but a new topic's epochs start again.
func guardedByEpoch(write func(request) bool) bug {
	// DeleteTopic takes these keys with the topic's segments, and no list of segments meets them.
	epochKey := func(leaseKey []byte) string {
		return strings.Replace(string(leaseKey), key(leases), key(segments), 1) + "epoch"
	}
	send := weakened(write, func(guard *pb.Compare, read *mvccpb.KeyValue) {
		requireOnlyThatTheTopicExists(guard, read)
		if kindOf(guard.Key) == leases {
			guard.Key, guard.Target = []byte(epochKey(guard.Key)), pb.Compare_VALUE
			guard.TargetUnion = &pb.Compare_Value{Value: fmt.Append(nil, termIn(read.Value).Epoch)}
		}
	})
	return intercept(func(r request) (*pb.TxnResponse, error) {
		if put := r.put(leases); put != nil {
			r.addPut(epochKey(put.Key), fmt.Sprint(termIn(put.Value).Epoch))
		}
		return send(r)
	})
}

// expiring gives a kind of key one of etcd's own leases, so that the server deletes it. The TTL runs from
// Close, as if the handle had kept the key alive, so that it cannot end while a case still sets up.
func expiring(write func(request) bool, kind string, ttl func(request) time.Duration) bug {
	return func(b *broken) {
		var mu sync.Mutex
		ttls := map[string]time.Duration{}
		rewrite(write, func(r request) {
			mu.Lock()
			defer mu.Unlock()
			ttls[string(r.put(kind).Key)] = ttl(r)
		})(b)
		b.close = func() error {
			mu.Lock()
			defer mu.Unlock()
			for key, d := range ttls {
				// A key that is missed, or gone by now, only leaves the suite less to find.
				if native, err := b.client.Grant(context.Background(), int64(d/time.Second)+1); err == nil {
					_, _ = b.client.Put(context.Background(), key, "", clientv3.WithIgnoreValue(), clientv3.WithLease(native.ID))
				}
			}
			return b.backend.Close()
		}
	}
}

var (
	leaseKeyExpires = expiring(acquire, leases, func(r request) time.Duration { return termIn(r.put(leases).Value).ExpiresAt.Sub(r.b.now()) })
	agentKeyExpires = expiring(heartbeat, agents, func(request) time.Duration { return metastore.HeartbeatTimeout })
)

// afterABrokenConnection replaces the outcome of a write that may or may not have applied.
func afterABrokenConnection(write func(request) bool, instead func(request) (*pb.TxnResponse, error)) bug {
	return intercept(func(r request) (*pb.TxnResponse, error) {
		reply, err := r.send()
		if write(r) && status.Code(err) == codes.Unavailable {
			return instead(r)
		}
		return reply, err
	})
}

func assumeItApplied(request) (*pb.TxnResponse, error) { return &pb.TxnResponse{Succeeded: true}, nil }

// assumeItLostARace makes transact read and decide again.
func assumeItLostARace(request) (*pb.TxnResponse, error) { return &pb.TxnResponse{}, nil }

func commitErrorIsNotMapped(b *broken) {
	b.commitError = func(err error) error {
		if errors.Is(err, metastore.ErrUnavailable) {
			return errors.New(strings.TrimPrefix(err.Error(), metastore.ErrUnavailable.Error()+": "))
		}
		return err
	}
}

func contextIsIgnored(selected func(request) bool) bug {
	return intercept(func(r request) (*pb.TxnResponse, error) {
		if selected(r) {
			r.ctx = context.WithoutCancel(r.ctx)
		}
		return r.send()
	})
}

func closeLeavesTheClient(b *broken) { b.close = func() error { return nil } }

func closeLeavesAGoroutine(*broken) {
	go func() {
		for range time.Tick(time.Minute) { // as a compactor or a sweeper would
		}
	}()
}

// commitWritesAnIndex adds a key that DeleteTopic does not know of, and that no call shows.
var commitWritesAnIndex = rewrite(commit, func(r request) {
	r.addPut(strings.Replace(string(r.put(offsets).Key), key(offsets), key("index"), 1), "")
})

var deregistrationLeavesTheAddress = rewrite(deregistration, func(r request) {
	r.Success = slices.DeleteFunc(r.Success, func(op *pb.RequestOp) bool { return kindOf(op.GetRequestDeleteRange().GetKey()) == addresses })
})

func commitGoesByTheEpochAlone(b *broken) {
	b.commitFence = func(fence *metastore.Fence) { fence.AcquiredAt = time.Time{} }
}

// watermarkIsRemembered does not send a watermark that the handle has written before, since none ever falls.
func watermarkIsRemembered(b *broken) {
	var written sync.Map
	intercept(func(r request) (*pb.TxnResponse, error) {
		if put := r.put(partitions); put != nil {
			if _, again := written.LoadOrStore(string(put.Value), true); again {
				return assumeItApplied(r)
			}
		}
		return r.send()
	})(b)
}

func migrateIsIgnored(b *broken) { b.settings.migrate = true }

var anyFormatIsAccepted = intercept(func(r request) (*pb.TxnResponse, error) {
	reply, err := r.send()
	for _, result := range reply.GetResponses() {
		for _, kv := range result.GetResponseRange().GetKvs() {
			if string(kv.Key) == r.b.prefix+formatKey {
				kv.Value = []byte(strconv.Itoa(formatVersion))
			}
		}
	}
	return reply, err
})

// readsAreSerializable lets whichever member gets a read answer it from its own copy. It spares Open's read of the
// format, or else the suite would sometimes catch the bug there, under another rule.
var readsAreSerializable = rewrite(anyRead, func(r request) {
	for _, op := range r.Success {
		read := op.GetRequestRange()
		read.Serializable = !bytes.HasSuffix(read.Key, []byte(formatKey))
		read.Revision = 0 // A member that lags would refuse a revision that it does not have yet.
	}
})
