//go:build unix

package testenv

import (
	"fmt"
	"syscall"
)

// AwaitStop waits until SIGSTOP has taken effect. Until then, which on a busy machine can be long after
// the signal was sent, the child's threads run on.
func (c *Child) AwaitStop() error {
	var status syscall.WaitStatus
	_, err := syscall.Wait4(c.Process.Pid, &status, syscall.WUNTRACED, nil)
	if err == nil && !status.Stopped() {
		err = fmt.Errorf("the child has ended, with wait status %#x", status)
	}
	return err
}
