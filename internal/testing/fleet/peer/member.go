package peer

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator"
)

// A handler commits only now and then, so a hand-over repeats records unless its last commit lands.
const recordInterval, recordsPerCommit = 30 * time.Millisecond, 50

// ErrToldToFail is what a handler returns after [Peer.FailOn].
var ErrToldToFail = errors.New(`the test said "fail"`)

// Join runs a coordinator on the open store until the input ends. The release ignores the fields of
// today's Config that it does not have.
func (p *Peer) Join(ctx context.Context, cfg coordinator.Config) error {
	cfg.Logger = slog.New(slog.NewTextHandler(logWriter{p}, nil))
	c, err := coordinator.New(p.store, cfg)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() {
		err := c.Run(ctx, p.consume)
		cfg.Logger.Info("Run returned", "error", err)
		ended <- err
	}()
	p.leave = func() error {
		stop()
		return <-ended
	}
	return nil
}

// FailOn has the handler of a partition fail after each record from now on. It commits the record first.
func (p *Peer) FailOn(_ context.Context, key metastore.LeaseKey) error {
	p.failsOn.Store(&key)
	return nil
}

// consume handles a partition of an endless stream.
func (p *Peer) consume(ctx context.Context, a *coordinator.Assignment) error {
	fence := a.Fence()
	offset, _, err := a.Committed()
	if err != nil {
		return err
	}
	report := func(event Event) { p.send(Message{Report: &Report{Event: event, Fence: fence, Offset: offset}}) }
	commit := func() error {
		err := a.Commit(offset, "")
		if err == nil {
			report(Committed)
		}
		return err
	}
	for ; err == nil && ctx.Err() == nil; time.Sleep(recordInterval) {
		report(Consumed)
		if offset++; offset%recordsPerCommit == 0 {
			err = commit()
		}
		if key := p.failsOn.Load(); key != nil && *key == fence.LeaseKey {
			err = errors.Join(err, ErrToldToFail)
		}
	}
	if ctx.Err() != nil {
		report(Interrupted)
	}
	if a.Held().Err() == nil {
		// The lease can be lost during the last commit.
		if last := commit(); last == nil || a.Held().Err() == nil {
			return errors.Join(err, last)
		}
	}
	// A careless handler, which writes although it has been told that the lease is lost.
	stale := metastore.ConsumerOffset{ConsumerGroup: fence.ConsumerGroup, Topic: fence.Topic, Partition: fence.Partition, Offset: offset}
	if err = p.store.CommitOffset(context.Background(), stale, fence); errors.Is(err, metastore.ErrFenced) {
		report(Fenced)
	}
	return err
}

type logWriter struct{ peer *Peer }

func (w logWriter) Write(line []byte) (int, error) {
	w.peer.send(Message{Log: string(line)})
	return len(line), nil
}
