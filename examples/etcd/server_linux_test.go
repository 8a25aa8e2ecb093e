package etcd

import (
	"os/exec"
	"syscall"
)

// dieWithParent ends a process even if the test panics or times out, and so runs no clean-up.
func dieWithParent(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
