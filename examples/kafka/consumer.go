package main

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator"
)

// consumer is one instance of the service.
type consumer struct {
	store   *metastore.Store
	brokers []string
	config  coordinator.Config
	process func(*kgo.Record) error
}

func (c consumer) run(ctx context.Context) error {
	member, err := coordinator.New(c.store, c.config)
	if err != nil {
		return err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(c.brokers...))
	if err != nil {
		return err
	}
	defer client.Close()

	ctx, stop := context.WithCancel(ctx)
	var mirroring sync.WaitGroup
	defer mirroring.Wait()
	defer stop()
	mirroring.Go(func() { c.mirror(ctx, kadm.NewClient(client)) })
	return member.Run(ctx, c.consume)
}

// consume reads one partition from its committed offset. A client of its own keeps the partition's
// position and back-pressure apart from the others', at the price of a connection or two.
func (c consumer) consume(ctx context.Context, a *coordinator.Assignment) error {
	committed, found, err := a.Committed()
	if err != nil {
		return err
	}
	from, lease := kgo.NewOffset().AtStart(), a.Lease()
	if found {
		from = kgo.NewOffset().At(committed)
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(c.brokers...),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{lease.Topic: {lease.Partition: from}}))
	if err != nil {
		return err
	}
	defer client.Close()

	for ctx.Err() == nil {
		fetches := client.PollRecords(ctx, 500)
		next, err := committed, fetches.Err()
		for record := range fetches.RecordsAll() {
			if ctx.Err() != nil {
				break
			}
			if err = c.process(record); err != nil {
				break
			}
			next = record.Offset + 1
		}
		// Commit still works after ctx has ended, so the next owner starts just where this one stops.
		if next != committed {
			committed, err = next, errors.Join(err, a.Commit(next, ""))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
