package metastore_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/metastore/metastore"
)

// A deposed owner's write is refused, whatever its clock says.
func Example() {
	ctx := context.Background()
	store, err := metastore.Open(ctx, "memory://")
	check(err)
	_, err = store.CreateTopic(ctx, metastore.Topic{Name: "orders", PartitionCount: 12})
	check(err)
	check(store.RegisterAgent(ctx, metastore.AgentInfo{ID: "a"}))
	check(store.RegisterAgent(ctx, metastore.AgentInfo{ID: "b"}))

	key := metastore.LeaseKey{Topic: "orders", Partition: 3}
	first, err := store.AcquirePartitionLease(ctx, key, "a", time.Minute)
	check(err)
	check(store.DeregisterAgent(ctx, "a"))
	second, err := store.AcquirePartitionLease(ctx, key, "b", time.Minute)
	check(err)

	fmt.Println(store.UpdateHighWatermark(ctx, "orders", 3, 200, second.Fence()))
	fmt.Println(store.UpdateHighWatermark(ctx, "orders", 3, 300, first.Fence()))
	check(store.Close())
	// Output:
	// <nil>
	// metastore: UpdateHighWatermark "orders"/3: fenced: epoch 1 is not the newest, which is 2
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
