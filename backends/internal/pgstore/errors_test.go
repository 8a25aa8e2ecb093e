package pgstore

import (
	"io/fs"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/metastore/metastore"
)

func TestAFirewallsRefusalIsAnOutage(t *testing.T) {
	refusal := func(network string) error {
		return translate(&net.OpError{Op: "dial", Net: network, Err: os.NewSyscallError("connect", syscall.EACCES)})
	}
	assert.ErrorIs(t, refusal("tcp"), metastore.ErrUnavailable)
	assert.NotErrorIs(t, refusal("tcp"), fs.ErrPermission)
	assert.ErrorIs(t, refusal("unix"), fs.ErrPermission, "a socket file that the user may not open")
}
