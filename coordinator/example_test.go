package coordinator_test

import (
	"context"
	"fmt"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/memory"
	"github.com/metastore/metastore/coordinator"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	store := memory.New()
	if _, err := store.CreateTopic(ctx, metastore.Topic{Name: "orders", PartitionCount: 1}); err != nil {
		panic(err)
	}
	c, err := coordinator.New(store, coordinator.Config{ConsumerGroup: "billing", Topics: []string{"orders"}})
	if err != nil {
		panic(err)
	}

	err = c.Run(ctx, func(ctx context.Context, a *coordinator.Assignment) error {
		offset, _, err := a.Committed()
		if err != nil {
			return err
		}
		fmt.Println("reading partition", a.Lease().Partition, "from offset", offset)
		stop() // as a signal would
		<-ctx.Done()
		fmt.Println(context.Cause(ctx))
		return a.Commit(offset+1, "") // the lease is still held
	})
	fmt.Println(err)
	// Output:
	// reading partition 0 from offset 0
	// coordinator: stopping
	// <nil>
}
