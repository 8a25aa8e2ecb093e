// Command failover shows a takeover, and the deposed owner's write being refused.
//
//	go run ./examples/failover [DSN]
//
// With no DSN it uses a temporary SQLite file. It works under names of its own and removes them
// at the end, so it leaves other data alone.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"time"

	"github.com/metastore/metastore"
	_ "github.com/metastore/metastore/backends/all"
)

const partitions = 100

func main() {
	if len(os.Args) > 2 || len(os.Args) == 2 && strings.HasPrefix(os.Args[1], "-") {
		fmt.Fprintln(os.Stderr, "usage: failover [DSN]")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, strings.Join(os.Args[1:], ""), os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "failover:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, dsn string, out io.Writer) (err error) {
	if dsn == "" {
		dir, mkdirErr := os.MkdirTemp("", "failover")
		if mkdirErr != nil {
			return mkdirErr
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
		dsn = "sqlite:" + filepath.Join(dir, "meta.db")
	}
	store, err := metastore.Open(ctx, dsn)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()

	topic := "failover-" + strings.ToLower(rand.Text()[:8])
	if _, err := store.CreateTopic(ctx, metastore.Topic{Name: topic, PartitionCount: partitions}); err != nil {
		return err
	}
	fmt.Fprintf(out, "created topic %s with %d partitions\n", topic, partitions)
	a := &agent{name: "A", id: topic + "-a", topic: topic, store: store, out: out}
	b := &agent{name: "B", id: topic + "-b", topic: topic, store: store, out: out}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		err = errors.Join(err, store.DeleteTopic(ctx, topic), store.DeregisterAgent(ctx, a.id), store.DeregisterAgent(ctx, b.id))
	}()
	return failOver(ctx, a, b)
}

func failOver(ctx context.Context, a, b *agent) error {
	ttl, err := a.pace(ctx)
	if err != nil {
		return err
	}
	a.ttl, b.ttl = ttl, ttl
	if err := a.takeAll(ctx, "registered and took"); err != nil {
		return err
	}
	if err := a.write(ctx, 0); err != nil {
		return err
	}
	if err := a.takeAll(ctx, "sent a heartbeat and renewed"); err != nil {
		return err
	}
	if err := a.write(ctx, 100); err != nil {
		return err
	}
	a.say("goes silent; its leases last %v", a.ttl)

	if err := b.takeAll(ctx, "registered, waited for them to expire and took"); err != nil {
		return err
	}
	if err := b.write(ctx, 200); err != nil {
		return err
	}

	a.say("wakes, still believing that it leads")
	refusal := a.write(ctx, 300)
	if !errors.Is(refusal, metastore.ErrFenced) {
		return errors.Join(errors.New("the deposed agent's write was not fenced"), refusal)
	}
	a.say("was refused: %v", refusal)
	partition, err := b.store.GetPartition(ctx, b.topic, 0)
	if err == nil {
		b.say("finds the watermark of partition 0 at %d, where it left it", partition.HighWatermark)
	}
	return err
}
