package servers

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// attributes keep a server out of the terminal's signals, and end it if this process dies first.
func attributes(owner *account) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if owner != nil {
		attr.Credential = &syscall.Credential{Uid: uint32(owner.uid), Gid: uint32(owner.gid)}
	}
	return attr
}

// holdForks keeps this process from starting another until resume is called. A child has a copy of every
// open socket until it runs its program, so a listener that is closed meanwhile would keep its port.
func holdForks() (resume func()) {
	syscall.ForkLock.RLock()
	return syscall.ForkLock.RUnlock
}

// signalFamily signals a process. SIGKILL goes first to its children, since PostgreSQL's leave its
// process group and would otherwise finish their work. It waits until they are dead, because
// PostgreSQL refuses to start while one of them still has the old shared memory.
func signalFamily(process *os.Process, signal syscall.Signal) {
	if signal == syscall.SIGKILL && process.Signal(syscall.SIGSTOP) == nil {
		// A signal takes effect only when its process next runs. Once stopped, the parent starts no
		// more children and reaps none, so their IDs stay theirs.
		awaitState(process.Pid, stopped+dead)
		family := children(process.Pid)
		for _, child := range family {
			_ = syscall.Kill(child, signal)
		}
		for _, child := range family {
			awaitState(child, dead)
		}
	}
	_ = process.Signal(signal) // fails only if it has just exited
}

func children(parent int) (pids []int) {
	list, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", parent))
	for child := range strings.FieldsSeq(string(list)) {
		if pid, err := strconv.Atoi(child); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// The letters for a process's state in /proc.
const stopped, dead = "Tt", "ZX"

// inState reports whether a process is in one of some states, or is gone.
func inState(pid int, states string) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The state follows the name, which is in parentheses and may itself contain them.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	return err != nil || len(fields) == 0 || strings.Contains(states, fields[0])
}

func awaitState(pid int, states string) {
	for !inState(pid, states) {
		time.Sleep(time.Millisecond)
	}
}
