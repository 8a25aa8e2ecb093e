// Package peer is a program that does with a store what lines of JSON tell it to.
//
// It is compiled against both today's code and the release's, so it uses only the standard library,
// the release's public API and [testenv.PatientLeave]. Code that needs more goes in a file with the
// constraint "//go:build !released".
package peer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/metastore/metastore"
	_ "github.com/metastore/metastore/backends/all" // a peer opens any DSN
	"github.com/metastore/metastore/internal/testing/testenv"
	"github.com/metastore/metastore/transfer"
)

// Peer is the state of the process. A Request can call any exported method, each of which takes a
// context first and returns an error last, as a store's do.
type Peer struct {
	store *metastore.Store
	leave func() error // stops the coordinator; nil if none runs

	failsOn atomic.Pointer[metastore.LeaseKey]

	mu  sync.Mutex
	out *json.Encoder
}

// Serve answers requests one at a time. When the input ends it shuts down as a service would.
func Serve(in io.Reader, out io.Writer) error {
	p, requests := &Peer{out: json.NewEncoder(out)}, json.NewDecoder(in)
	for {
		var request Request
		if err := requests.Decode(&request); errors.Is(err, io.EOF) {
			return p.close()
		} else if err != nil {
			return err
		}
		result, err := p.call(request)
		p.send(Message{Reply: &Reply{Result: result, Error: newError(err)}})
	}
}

func (p *Peer) send(message Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.out.Encode(message) // fails only if the test has gone, and then the input ends too
}

func (p *Peer) call(request Request) (json.RawMessage, error) {
	method := reflect.ValueOf(p).MethodByName(request.Method)
	if !method.IsValid() && p.store != nil {
		method = reflect.ValueOf(p.store).MethodByName(request.Method)
	}
	if !method.IsValid() || method.Type().NumIn() != 1+len(request.Args) {
		return nil, fmt.Errorf("the peer has no open store, or no method %s of %d arguments", request.Method, len(request.Args))
	}
	args := []reflect.Value{reflect.ValueOf(context.Background())}
	for i, text := range request.Args {
		arg := reflect.New(method.Type().In(1 + i))
		if fence, ok := arg.Interface().(*metastore.Fence); ok && string(text) == "null" {
			*fence = metastore.Unfenced
		} else if err := json.Unmarshal(text, arg.Interface()); err != nil {
			return nil, fmt.Errorf("argument %d of %s: %w", i, request.Method, err)
		}
		args = append(args, arg.Elem())
	}
	results := method.Call(args)
	if err, _ := results[len(results)-1].Interface().(error); err != nil {
		return nil, err
	}
	return json.Marshal(results[0].Interface())
}

func (p *Peer) close() (err error) {
	if p.leave != nil {
		err = p.leave()
	}
	if p.store != nil {
		err = errors.Join(err, p.store.Close())
	}
	p.store, p.leave = nil, nil
	return err
}

// Open opens a store, having closed the last.
func (p *Peer) Open(ctx context.Context, dsn string) (err error) {
	if err = p.close(); err == nil {
		p.store, err = metastore.Open(ctx, dsn, metastore.WithObserver(testenv.PatientLeave{}))
	}
	return err
}

// Export returns an export of the store.
func (p *Peer) Export(ctx context.Context) ([]byte, error) {
	var file bytes.Buffer
	_, err := transfer.Export(ctx, p.store, &file, transfer.Options{})
	return file.Bytes(), err
}

// Import reads an export into the store.
func (p *Peer) Import(ctx context.Context, file []byte) (transfer.Summary, error) {
	return transfer.Import(ctx, p.store, bytes.NewReader(file), transfer.Options{})
}
