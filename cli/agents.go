package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/metastore/metastore"
)

type agentView struct {
	ID            string            `json:"id"`
	Address       string            `json:"address,omitempty"`
	Zone          string            `json:"zone,omitempty"`
	AgentGroup    string            `json:"agent_group,omitempty"`
	Live          bool              `json:"live"`
	LastHeartbeat time.Time         `json:"last_heartbeat"`
	StartedAt     time.Time         `json:"started_at"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

// readAgents lists live and stale agents. The store says which are live, since its clock decides.
func readAgents(ctx context.Context, store *metastore.Store, filter metastore.AgentFilter) ([]agentView, error) {
	filter.IncludeStale = true
	all, err := store.ListAgents(ctx, filter)
	if err != nil {
		return nil, err
	}
	filter.IncludeStale = false
	listed, err := store.ListAgents(ctx, filter)
	live := map[string]bool{}
	for _, agent := range listed {
		live[agent.ID] = true
	}
	return mapped(all, func(a metastore.AgentInfo) agentView {
		return agentView{a.ID, a.Address, a.AvailabilityZone, a.AgentGroup, live[a.ID], a.LastHeartbeat, a.StartedAt, a.Metadata}
	}), err
}

func (v agentView) heartbeat() string {
	age := span(max(0, time.Since(v.LastHeartbeat)).Truncate(time.Second)) + " ago"
	if !v.Live {
		age += " (stale)"
	}
	return age
}

func (a *app) agents() *cobra.Command {
	var filter metastore.AgentFilter
	listing := &cobra.Command{
		Use: "list", Short: "List the agents, live and stale", Example: "  metastore agents list --zone eu-west-1a", Args: cobra.NoArgs,
		RunE: a.onStore(func(ctx context.Context, store *metastore.Store, _ []string) error {
			agents, err := readAgents(ctx, store, filter)
			if err != nil {
				return err
			}
			return list(a, agents, func(v agentView) []string {
				return []string{v.ID, v.Address, v.Zone, v.AgentGroup, v.heartbeat(), timestamp(v.StartedAt)}
			}, "AGENT", "ADDRESS", "ZONE", "AGENT GROUP", "HEARTBEAT", "STARTED")
		}),
	}
	listing.Flags().StringVar(&filter.AvailabilityZone, "zone", "", "only this availability zone")
	listing.Flags().StringVar(&filter.AgentGroup, "agent-group", "", "only this agent group")
	return parent("agents", "List and evict agents", listing, &cobra.Command{
		Use: "evict AGENT", Short: "Deregister an agent, which ends its leases", Example: "  metastore agents evict worker-1-4fj2kq7d3a", Args: operands("AGENT"),
		Long: "Deregister an agent, which ends its leases at once. If its process is still running, it may register again.",
		RunE: a.onStore(func(ctx context.Context, store *metastore.Store, args []string) error {
			if _, err := store.GetAgent(ctx, args[0]); err != nil {
				return err
			}
			leases, err := store.ListPartitionLeases(ctx, metastore.LeaseFilter{AgentID: args[0]})
			if err == nil {
				err = a.confirm(ctx, fmt.Sprintf("Evict agent %q and end its %d lease(s)?", args[0], len(leases)))
			}
			if err == nil {
				err = store.DeregisterAgent(ctx, args[0])
			}
			if err != nil {
				return err
			}
			return done(a, map[string]string{"evicted": args[0]}, fmt.Sprintf("Evicted agent %q.", args[0]))
		}),
	})
}
