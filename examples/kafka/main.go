// Command kafka consumes a Kafka topic with no Kafka group: the coordinator assigns the partitions,
// and offsets are committed to the store under the fence. Run several to see them share the topic.
//
//	go run . -brokers 127.0.0.1:9092 -topic orders -group billing -dsn sqlite:meta.db
//
// Give -standby to the instances that mainly serve requests. They consume only while no other
// instance is left, and hand the partitions back when one returns.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/metastore/metastore"
	_ "github.com/metastore/metastore/backends/all"
	"github.com/metastore/metastore/coordinator"
)

func memberConfig(group, topic string, standby bool) coordinator.Config {
	return coordinator.Config{ConsumerGroup: group, Topics: []string{topic}, PollInterval: time.Second, Standby: standby}
}

func main() {
	brokers := flag.String("brokers", "", "Kafka brokers, separated by commas")
	topic := flag.String("topic", "", "the topic to consume")
	group := flag.String("group", "example", "the consumer group, in the store")
	standby := flag.Bool("standby", false, "consume only while no other instance does, as a server of requests should")
	dsn := flag.String("dsn", os.Getenv("METASTORE_DSN"), "the store")
	flag.Lookup("dsn").DefValue = "$METASTORE_DSN" // usage must not print a password
	if flag.Parse(); *brokers == "" || *topic == "" || *dsn == "" {
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	store, err := metastore.Open(ctx, *dsn)
	if err == nil {
		c := consumer{
			store: store, brokers: strings.Split(*brokers, ","),
			config: memberConfig(*group, *topic, *standby),
			process: func(r *kgo.Record) error {
				_, err := fmt.Printf("%d@%d %q\n", r.Partition, r.Offset, r.Value)
				return err
			},
		}
		err = errors.Join(c.run(ctx), store.Close())
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
