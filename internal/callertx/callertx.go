// Package callertx carries a backend package's CommitOffsetTx through Store.CommitOffset, so that it
// gets the Store's checks, observer and errors, and reaches the backend, with no export for that.
package callertx

import "context"

// Commit stores an offset in the caller's transaction. backend is a metastore.MetadataStore, which
// this package cannot name, because the root imports it.
type Commit func(ctx context.Context, backend any) error

type key struct{}

// With returns a context under which Store.CommitOffset calls commit, and not its backend.
func With(ctx context.Context, commit Commit) context.Context {
	return context.WithValue(ctx, key{}, commit)
}

// Take returns a context's Commit, or nil, and a context without it, so that it serves one call only.
func Take(ctx context.Context) (context.Context, Commit) {
	commit, _ := ctx.Value(key{}).(Commit)
	if commit == nil {
		return ctx, nil
	}
	return With(ctx, nil), commit
}
