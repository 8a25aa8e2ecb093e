// Package skew compares the process's clock with a server's Date header, for the backends whose
// server has no clock to judge expiry by.
package skew

import (
	"cmp"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/metastore/metastore"
)

// Default is the skew allowed unless max_clock_skew says otherwise.
const Default = 5 * time.Second

// Guard remembers how far the clocks were apart at the last reply. It is safe for concurrent use.
type Guard struct {
	limit time.Duration
	off   bool
	ahead atomic.Int64 // of the process's clock; negative if it is behind
}

// New returns a guard that allows so much skew, or Default for 0. Under WithClock it allows any.
func New(limit time.Duration, opts metastore.Options) *Guard {
	return &Guard{limit: cmp.Or(limit, Default), off: opts.Now != nil}
}

// Observe notes a reply's Date header, and ignores one that is missing or malformed. The server
// read its clock between sent and received and cut it to the second, so only the skew that neither
// a slow reply nor the cut can explain is counted.
func (g *Guard) Observe(date string, sent, received time.Time) {
	server, err := http.ParseTime(date)
	if err != nil {
		return
	}
	ahead, behind := sent.Sub(server.Add(time.Second)), server.Sub(received)
	g.ahead.Store(int64(max(ahead, 0) - max(behind, 0)))
}

// Check returns an error that names the skew if it is over the limit. It is ErrUnavailable because
// the same call succeeds once the clock is set right.
func (g *Guard) Check() error {
	ahead := time.Duration(g.ahead.Load())
	if g.off || ahead.Abs() <= g.limit {
		return nil
	}
	direction := "ahead of"
	if ahead < 0 {
		direction = "behind"
	}
	return fmt.Errorf("%w: clock skew: this process's clock is at least %v %s the server's, over max_clock_skew=%v; nothing was granted",
		metastore.ErrUnavailable, ahead.Abs().Round(time.Millisecond), direction, g.limit)
}
