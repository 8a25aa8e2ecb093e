package etcd

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/metastore/metastore/driver"
)

// classify turns the client's error into the contract's.
func (tx *txn) classify(err error) error {
	switch {
	case tx.ctx.Err() != nil:
		return tx.ctx.Err()
	case errors.Is(err, context.DeadlineExceeded):
		// The deadline was the request's, so the error must not match that of the caller's context.
		return driver.Unavailable(fmt.Errorf("etcd did not answer within %v", tx.b.timeout))
	case errors.Is(err, rpctypes.ErrPermissionDenied), errors.Is(err, rpctypes.ErrUserEmpty):
		return driver.Denied(err)
	}
	return driver.Unavailable(err)
}

// isTransient reports a broken connection, an election, or a revision that was compacted away.
func isTransient(err error) bool {
	code := status.Code(err)
	if etcdErr, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = etcdErr.Code()
	}
	return code == codes.Unavailable || errors.Is(err, rpctypes.ErrCompacted)
}
