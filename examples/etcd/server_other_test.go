//go:build !linux

package etcd

import "os/exec"

func dieWithParent(*exec.Cmd) {}

func holdForks() (resume func()) { return func() {} }
