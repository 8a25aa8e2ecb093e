package servers

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// attributes keep a server out of the terminal's signals, and end it if this process dies first.
func attributes(owner *account) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if owner != nil {
		attr.Credential = &syscall.Credential{Uid: uint32(owner.uid), Gid: uint32(owner.gid)}
	}
	return attr
}

// signalFamily signals a process. SIGKILL also goes to its children, since PostgreSQL's leave its
// process group and would otherwise finish their work.
func signalFamily(process *os.Process, signal syscall.Signal) {
	if signal == syscall.SIGKILL {
		_ = process.Signal(syscall.SIGSTOP) // so that it starts no more, and reaps none
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", process.Pid))
		for child := range strings.FieldsSeq(string(children)) {
			if pid, err := strconv.Atoi(child); err == nil {
				_ = syscall.Kill(pid, signal)
			}
		}
	}
	_ = process.Signal(signal) // fails only if it has just exited
}
