package metastore

import (
	"context"
	"path"
	"reflect"
)

// Observer is told of every call that reaches a backend. The telemetry package has one for
// OpenTelemetry. It must be safe for concurrent use.
type Observer interface {
	// StoreCall is called as an operation, such as "CommitOffset", begins. It returns the context to
	// run it in, and a function to call with its result.
	StoreCall(ctx context.Context, backend, operation string) (context.Context, func(error))
}

// WithObserver has the Store report its calls.
func WithObserver(observer Observer) Option {
	return func(o *Options) { o.Observer = observer }
}

// Observer returns the observer that the Store was given, or nil.
func (s *Store) Observer() Observer { return s.observer }

// Backend names the kind of backend: "sqlite", "postgres" and so on. For one that is not built in,
// it is the scheme that it was opened by, or else the name of its package.
func (s *Store) Backend() string { return s.name }

func packageOf(backend MetadataStore) string {
	t := reflect.TypeOf(backend)
	if t == nil {
		return ""
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return path.Base(t.PkgPath())
}
