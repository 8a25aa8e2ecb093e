//go:build !linux

package servers

import (
	"os"
	"syscall"
)

func attributes(*account) *syscall.SysProcAttr { return nil }

func holdForks() (resume func()) { return func() {} }

func signalFamily(process *os.Process, signal syscall.Signal) {
	if process.Signal(signal) != nil {
		_ = process.Kill()
	}
}
