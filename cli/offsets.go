package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/overview"
)

type offsetView struct {
	Group         string    `json:"group"`
	Topic         string    `json:"topic"`
	Partition     int32     `json:"partition"`
	Offset        int64     `json:"offset"`
	HighWatermark int64     `json:"high_watermark"`
	Lag           int64     `json:"lag"`
	Metadata      string    `json:"metadata,omitempty"`
	CommittedAt   time.Time `json:"committed_at"`
}

func readOffsets(ctx context.Context, store *metastore.Store, filter metastore.OffsetFilter) ([]offsetView, error) {
	offsets, err := store.ListConsumerOffsets(ctx, filter)
	partitions := map[string][]metastore.Partition{}
	var views []offsetView
	for _, o := range offsets {
		if partitions[o.Topic] == nil {
			if partitions[o.Topic], err = store.ListPartitions(ctx, o.Topic); err != nil {
				return nil, err
			}
		}
		if int(o.Partition) < len(partitions[o.Topic]) { // else the topic was made anew just now
			watermark := partitions[o.Topic][o.Partition].HighWatermark
			views = append(views, offsetView{o.ConsumerGroup, o.Topic, o.Partition, o.Offset, watermark, max(0, watermark-o.Offset), o.Metadata, o.CommittedAt})
		}
	}
	return views, err
}

func (a *app) offsets() *cobra.Command {
	return parent("offsets", "List, set and delete committed offsets", a.listOffsets(), a.setOffset(), a.deleteOffsets())
}

func (a *app) listOffsets() *cobra.Command {
	var filter metastore.OffsetFilter
	command := &cobra.Command{
		Use: "list", Short: "List committed offsets, with their lag", Example: "  metastore offsets list --group billing", Args: cobra.NoArgs,
		RunE: a.onStore(func(ctx context.Context, store *metastore.Store, _ []string) error {
			offsets, err := readOffsets(ctx, store, filter)
			if err = cmp.Or(err, requireTopic(ctx, store, filter.Topic)); err != nil {
				return err
			}
			return list(a, offsets, func(o offsetView) []string {
				return []string{o.Group, o.Topic, number(o.Partition), number(o.Offset), number(o.HighWatermark), number(o.Lag), timestamp(o.CommittedAt)}
			}, "GROUP", "TOPIC", "PARTITION", "OFFSET", "WATERMARK", "LAG", "COMMITTED")
		}),
	}
	command.Flags().StringVar(&filter.ConsumerGroup, "group", "", "only this consumer group")
	command.Flags().StringVar(&filter.Topic, "topic", "", "only this topic")
	return command
}

func (a *app) setOffset() *cobra.Command {
	var metadata string
	command := &cobra.Command{
		Use: "set GROUP TOPIC PARTITION OFFSET", Short: "Set the next offset that a group reads", Example: "  metastore offsets set billing orders 3 0",
		Long: `Set the next offset that a group reads on a partition. This is refused while a live consumer holds
the partition. It takes the lease for a moment, so no earlier consumer can undo it.`,
		Args: operands("GROUP", "TOPIC", "PARTITION", "OFFSET"),
		RunE: a.onStore(func(ctx context.Context, store *metastore.Store, args []string) error {
			partition, partitionErr := parseNumber[int32]("PARTITION", args[2])
			next, offsetErr := parseNumber[int64]("OFFSET", args[3])
			if err := cmp.Or(partitionErr, offsetErr); err != nil {
				return err
			}
			offset := metastore.ConsumerOffset{ConsumerGroup: args[0], Topic: args[1], Partition: partition, Offset: next, Metadata: metadata}
			change, err := describeMove(ctx, store, offset)
			if err == nil {
				err = a.confirm(ctx, "Move "+change+"?")
			}
			if err == nil {
				err = commitAsOwner(ctx, store, offset)
			}
			if held, ok := errors.AsType[*metastore.LeaseHeldError](err); ok {
				return refuseHeld(ctx, store, held.Lease)
			} else if err != nil {
				return err
			}
			return done(a, map[string]int64{"offset": next}, "Moved "+change+".")
		}),
	}
	command.Flags().StringVar(&metadata, "metadata", "", "text to store with the offset")
	return command
}

// refuseHeld says what to do about the lease that keeps an offset from being set.
func refuseHeld(ctx context.Context, store *metastore.Store, lease metastore.PartitionLease) error {
	if agents, err := overview.ReadAgents(ctx, store); err == nil && agents.Owner(lease) != lease.LeaderAgentID {
		return fmt.Errorf("the session of agent %q has run out, but its lease lasts until %s; end it with 'metastore agents evict'", lease.LeaderAgentID, timestamp(lease.ExpiresAt))
	}
	return fmt.Errorf("agent %q is consuming that partition, under a lease until %s; stop it first", lease.LeaderAgentID, timestamp(lease.ExpiresAt))
}

func leaseOf(o metastore.ConsumerOffset) metastore.LeaseKey {
	return metastore.LeaseKey{Topic: o.Topic, Partition: o.Partition, ConsumerGroup: o.ConsumerGroup}
}

// describeMove also finds the refusals that can be known before asking.
func describeMove(ctx context.Context, store *metastore.Store, o metastore.ConsumerOffset) (string, error) {
	partition, err := store.GetPartition(ctx, o.Topic, o.Partition)
	if err != nil {
		return "", err
	}
	from := "no offset"
	if old, err := store.GetCommittedOffset(ctx, o.ConsumerGroup, o.Topic, o.Partition); err == nil {
		from = number(old.Offset)
	} else if !errors.Is(err, metastore.ErrNotFound) {
		return "", err
	}
	if lease, err := store.GetPartitionLease(ctx, leaseOf(o)); err == nil {
		return "", &metastore.LeaseHeldError{Lease: lease}
	}
	return fmt.Sprintf("group %q on %s/%d from %s to %d (the watermark is %d)", o.ConsumerGroup, o.Topic, o.Partition, from, o.Offset, partition.HighWatermark), nil
}

// commitAsOwner commits under a lease of its own, so that the check for a consumer and the write
// cannot have one start between them.
func commitAsOwner(ctx context.Context, store *metastore.Store, o metastore.ConsumerOffset) (err error) {
	self := "metastore-offsets-set-" + strings.ToLower(rand.Text()[:8])
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		err = errors.Join(err, store.DeregisterAgent(ctx, self))
	}()
	if err := store.RegisterAgent(ctx, metastore.AgentInfo{ID: self}); err != nil {
		return err
	}
	lease, err := store.AcquirePartitionLease(ctx, leaseOf(o), self, 10*time.Second)
	if err != nil {
		return err
	}
	return store.CommitOffset(ctx, o, lease.Fence())
}

func (a *app) deleteOffsets() *cobra.Command {
	return &cobra.Command{
		Use: "delete GROUP", Short: "Delete all of a group's offsets", Example: "  metastore offsets delete billing", Args: operands("GROUP"),
		RunE: a.onStore(func(ctx context.Context, store *metastore.Store, args []string) error {
			group := args[0]
			offsets, err := store.ListConsumerOffsets(ctx, metastore.OffsetFilter{ConsumerGroup: group})
			if err == nil && (len(offsets) == 0 || group == "") {
				err = fmt.Errorf("group %q has no offsets", group)
			}
			if err != nil {
				return err
			}
			leases, err := store.ListPartitionLeases(ctx, metastore.LeaseFilter{ConsumerGroup: &group})
			if len(leases) > 0 {
				fmt.Fprintf(a.errOut, "Agent %q is still consuming for this group, and will commit again.\n", leases[0].LeaderAgentID)
			}
			what := fmt.Sprintf("the %d offset(s) of group %q", len(offsets), group)
			if err == nil {
				err = a.confirm(ctx, "Delete "+what+"?")
			}
			if err == nil {
				err = store.DeleteConsumerGroup(ctx, group)
			}
			if err != nil {
				return err
			}
			return done(a, map[string]string{"deleted": group}, "Deleted "+what+".")
		}),
	}
}
