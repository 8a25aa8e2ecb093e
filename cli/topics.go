package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/memory"
)

type topicView struct {
	Name       string            `json:"name"`
	ID         string            `json:"id"`
	Partitions int32             `json:"partitions"`
	Retention  time.Duration     `json:"retention_ns"`
	Config     map[string]string `json:"config,omitempty"`
	CreatedAt  time.Time         `json:"created_at"`
	BaseEpoch  int64             `json:"base_epoch"`
}

func viewTopic(t metastore.Topic) topicView {
	return topicView{t.Name, t.ID, t.PartitionCount, t.Retention, t.Config, t.CreatedAt, t.BaseEpoch}
}

// retention is a flag that also takes days.
type retention time.Duration

func (r *retention) Type() string { return "duration" }

func (r *retention) String() string {
	if *r == 0 {
		return "forever"
	}
	return span(time.Duration(*r))
}

func (r *retention) Set(text string) error {
	d, err := time.ParseDuration(text)
	if days, parseErr := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); parseErr == nil && strings.HasSuffix(text, "d") {
		d, err = time.Duration(days)*day, nil
	}
	if text != "forever" && (err != nil || d < 0) {
		return errors.New("write it as in 7d, 36h, 90m or forever")
	}
	*r = retention(d)
	return nil
}

// topicFlags are the settings that create and update share.
type topicFlags struct {
	partitions int32
	retention  retention
	config     []string
}

func (f *topicFlags) addTo(command *cobra.Command, partitions int32) {
	command.Flags().Int32Var(&f.partitions, "partitions", partitions, "how many partitions")
	command.Flags().Var(&f.retention, "retention", "how long to keep records, as in 7d; it is stored, not enforced")
	command.Flags().StringArrayVar(&f.config, "config", nil, "a setting, as KEY=VALUE; may be repeated")
}

func (f *topicFlags) settings() (map[string]string, error) {
	config := map[string]string{}
	for _, pair := range f.config {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, usageError(fmt.Sprintf("--config takes KEY=VALUE, not %q", pair))
		}
		config[key] = value
	}
	return config, nil
}

func (a *app) topics() *cobra.Command {
	return parent("topics", "List, create, describe, update and delete topics",
		a.listTopics(), a.createTopic(), a.describeTopic(), a.updateTopic(), a.deleteTopic())
}

func (a *app) listTopics() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the topics", Example: "  metastore topics list", Args: cobra.NoArgs,
		RunE: a.onStore(func(ctx context.Context, store *metastore.Store, _ []string) error {
			topics, err := store.ListTopics(ctx)
			if err != nil {
				return err
			}
			return list(a, mapped(topics, viewTopic), func(t topicView) []string {
				return []string{t.Name, number(t.Partitions), (*retention)(&t.Retention).String(), timestamp(t.CreatedAt)}
			}, "TOPIC", "PARTITIONS", "RETENTION", "CREATED")
		}),
	}
}

func (a *app) createTopic() *cobra.Command {
	var flags topicFlags
	command := &cobra.Command{
		Use: "create TOPIC", Short: "Create a topic, and the store if it is missing", Args: operands("TOPIC"),
		Example: "  metastore topics create orders --partitions 12\n  metastore topics create logs --retention 7d --config compression=zstd",
		RunE: a.action(func(ctx context.Context, args []string) error {
			config, err := flags.settings()
			if err != nil {
				return err
			}
			topic := metastore.Topic{Name: args[0], PartitionCount: flags.partitions, Retention: time.Duration(flags.retention), Config: config}
			if _, err := memory.New().CreateTopic(ctx, topic); err != nil { // so that a bad topic creates no store
				return err
			}
			return a.withStore(ctx, creating, func(store *metastore.Store) error {
				if topic, err = store.CreateTopic(ctx, topic); err != nil {
					return err
				}
				return done(a, viewTopic(topic), fmt.Sprintf("Created topic %s with %d partition(s).", topic.Name, topic.PartitionCount))
			})
		}),
	}
	flags.addTo(command, 1)
	return command
}

func (a *app) updateTopic() *cobra.Command {
	var flags topicFlags
	var unset []string
	command := &cobra.Command{
		Use: "update TOPIC", Short: "Add partitions to a topic, or change its settings", Args: operands("TOPIC"), ValidArgsFunction: a.completeTopic,
		Example: "  metastore topics update orders --partitions 24\n  metastore topics update logs --config owner=ops --unset compression",
	}
	command.RunE = a.onStore(func(ctx context.Context, store *metastore.Store, args []string) error {
		set, err := flags.settings()
		if err != nil {
			return err
		}
		topic, err := store.GetTopic(ctx, args[0])
		if err != nil {
			return err
		}
		var update metastore.TopicUpdate
		if command.Flags().Changed("partitions") {
			update.PartitionCount = &flags.partitions
		}
		if command.Flags().Changed("retention") {
			update.Retention = (*time.Duration)(&flags.retention)
		}
		if len(set)+len(unset) > 0 {
			update.Config = map[string]string{}
			maps.Copy(update.Config, topic.Config)
			maps.DeleteFunc(update.Config, func(key, _ string) bool { return slices.Contains(unset, key) })
			maps.Copy(update.Config, set)
		}
		if topic, err = store.UpdateTopic(ctx, topic.Name, update); err != nil {
			return err
		}
		return done(a, viewTopic(topic), fmt.Sprintf("Updated topic %s, which has %d partition(s).", topic.Name, topic.PartitionCount))
	})
	flags.addTo(command, 0)
	command.Flags().Lookup("retention").DefValue = ""
	command.Flags().StringArrayVar(&unset, "unset", nil, "a setting to remove; may be repeated")
	command.MarkFlagsOneRequired("partitions", "retention", "config", "unset")
	return command
}

func (a *app) deleteTopic() *cobra.Command {
	return &cobra.Command{
		Use: "delete TOPIC", Short: "Delete a topic with its segments, offsets and leases", Example: "  metastore topics delete orders",
		Args: operands("TOPIC"), ValidArgsFunction: a.completeTopic,
		RunE: a.onStore(func(ctx context.Context, store *metastore.Store, args []string) error {
			if !a.yes { // with --yes go straight on, which also finishes a deletion that was cut short
				topic, err := store.GetTopic(ctx, args[0])
				if err != nil {
					return err
				}
				question := fmt.Sprintf("Delete topic %s, with the segments, offsets and leases of its %d partition(s)?", topic.Name, topic.PartitionCount)
				if err := a.confirm(ctx, question); err != nil {
					return err
				}
			}
			if err := store.DeleteTopic(ctx, args[0]); err != nil {
				return err
			}
			return done(a, map[string]string{"deleted": args[0]}, "Deleted topic "+args[0]+".")
		}),
	}
}
