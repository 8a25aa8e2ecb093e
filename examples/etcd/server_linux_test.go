package etcd

import (
	"os/exec"
	"syscall"
)

// dieWithParent ends a process even if the test panics or times out, and so runs no clean-up.
func dieWithParent(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// holdForks keeps this process from starting another until resume is called. A child has a copy of every
// open socket until it runs its program, so a listener that is closed meanwhile would keep its port.
func holdForks() (resume func()) {
	syscall.ForkLock.RLock()
	return syscall.ForkLock.RUnlock
}
