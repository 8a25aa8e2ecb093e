//go:build !linux

package etcd

import "os/exec"

func dieWithParent(*exec.Cmd) {}
