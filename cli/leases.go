package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/metastore/metastore"
)

type leaseView struct {
	Topic      string    `json:"topic"`
	Group      string    `json:"group"`
	Partition  int32     `json:"partition"`
	Agent      string    `json:"agent,omitempty"`
	Epoch      int64     `json:"epoch"`
	AcquiredAt time.Time `json:"acquired_at,omitzero"`
	ExpiresAt  time.Time `json:"expires_at,omitzero"`
}

func viewLease(l metastore.PartitionLease) leaseView {
	return leaseView{l.Topic, l.ConsumerGroup, l.Partition, l.LeaderAgentID, l.Epoch, l.AcquiredAt, l.ExpiresAt}
}

func (a *app) leases() *cobra.Command {
	return parent("leases", "List and release partition leases", a.listLeases(), a.releaseLease())
}

func (a *app) listLeases() *cobra.Command {
	var filter metastore.LeaseFilter
	var group string
	command := &cobra.Command{Use: "list", Short: "List the live leases", Example: "  metastore leases list --topic orders --group billing", Args: cobra.NoArgs}
	command.RunE = a.onStore(func(ctx context.Context, store *metastore.Store, _ []string) error {
		if command.Flags().Changed("group") {
			filter.ConsumerGroup = &group
		}
		leases, err := store.ListPartitionLeases(ctx, filter)
		if err = cmp.Or(err, requireTopic(ctx, store, filter.Topic)); err != nil {
			return err
		}
		return list(a, mapped(leases, viewLease), func(l leaseView) []string {
			return []string{l.Topic, groupLabel(l.Group), number(l.Partition), l.Agent, number(l.Epoch), timestamp(l.AcquiredAt), timestamp(l.ExpiresAt)}
		}, "TOPIC", "GROUP", "PARTITION", "AGENT", "EPOCH", "ACQUIRED", "EXPIRES")
	})
	command.Flags().StringVar(&filter.Topic, "topic", "", "only this topic")
	command.Flags().StringVar(&group, "group", "", "only this consumer group; '' means leadership")
	command.Flags().StringVar(&filter.AgentID, "agent", "", "only this agent")
	command.Flags().BoolVar(&filter.IncludeEnded, "ended", false, "add the leases that have ended, with their last epoch")
	return command
}

func (a *app) releaseLease() *cobra.Command {
	var group string
	command := &cobra.Command{
		Use: "release TOPIC PARTITION", Short: "End a lease, so that another agent can take it", Example: "  metastore leases release orders 3 --group billing",
		Long: "End a lease, so that another agent can take it. The holder can still write until one does.",
		Args: operands("TOPIC", "PARTITION"), ValidArgsFunction: a.completeTopic,
		RunE: a.onStore(func(ctx context.Context, store *metastore.Store, args []string) error {
			partition, err := parseNumber[int32]("PARTITION", args[1])
			if err != nil {
				return err
			}
			lease, err := store.GetPartitionLease(ctx, metastore.LeaseKey{Topic: args[0], Partition: partition, ConsumerGroup: group})
			what := fmt.Sprintf("the lease of agent %q on %s/%d, at epoch %d", lease.LeaderAgentID, lease.Topic, partition, lease.Epoch)
			if err == nil {
				err = a.confirm(ctx, "Release "+what+"?")
			}
			if err == nil { // the term that was shown, and no later one
				err = store.ReleasePartitionLease(ctx, lease)
			}
			if err != nil {
				return err
			}
			return done(a, viewLease(lease), "Released "+what+".")
		}),
	}
	command.Flags().StringVar(&group, "group", "", "the consumer group (default the partition's leadership)")
	return command
}
