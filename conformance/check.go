package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/metastore/metastore"
)

// Outcome is how a case ended.
type Outcome string

// A case is skipped only for an optional interface that the backend lacks.
const (
	Passed  Outcome = "passed"
	Failed  Outcome = "failed"
	Skipped Outcome = "skipped"
)

// Result is the verdict on one case.
type Result struct {
	Subject, Case string
	Outcome       Outcome
	// Message says why the case failed or was skipped.
	Message string
	Elapsed time.Duration
}

// Check runs the cases of [Run] without go test, all on the one store that dsn names. It refuses a
// store that holds anything, and empties it after each case, so nothing else may use the store
// meanwhile. An error means that the check could not go on; the results so far come with it.
func Check(ctx context.Context, dsn string, opts ...Option) (results []Result, err error) {
	cfg := configure(opts)
	store, err := metastore.Open(ctx, dsn)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	if held, err := describeHeld(ctx, store); err != nil {
		return nil, err
	} else if held != "" {
		return nil, fmt.Errorf("%w: the store holds %s, and the check would delete them; name an empty one", metastore.ErrInvalid, held)
	}
	if err := checkShared(ctx, store, dsn); err != nil {
		return nil, err
	}

	total := 0
	for _, s := range subjects {
		total += len(s.cases)
	}
	for _, s := range subjects {
		for _, c := range s.cases {
			result := record(s.name, c.name, func(r reporter) { s.run(ctx, r, cfg, dsn, c) })
			if ctx.Err() == nil { // else it was interrupted, and has no verdict
				results = append(results, result)
				cfg.progress(result, len(results), total)
			}
			if err := cmp.Or(leaveEmpty(ctx, store, cfg.timeout), ctx.Err()); err != nil {
				return results, err
			}
		}
	}
	return results, nil
}

// checkShared gives one clear error for a DSN on which most cases would fail obscurely.
func checkShared(ctx context.Context, store *metastore.Store, dsn string) error {
	other, err := metastore.Open(ctx, dsn)
	if err != nil {
		return err
	}
	if err = store.RegisterAgent(ctx, metastore.AgentInfo{ID: probeAgent}); err == nil {
		_, err = other.GetAgent(ctx, probeAgent)
	}
	if errors.Is(err, metastore.ErrNotFound) {
		err = fmt.Errorf("%w: two handles on this DSN do not see the same data, as with a private in-memory store", metastore.ErrInvalid)
	}
	return errors.Join(err, other.Close(), leaveEmpty(ctx, store, time.Minute))
}

// describeHeld says what a store holds, or returns "" if it is empty.
func describeHeld(ctx context.Context, s *metastore.Store) (string, error) {
	topics, err := s.ListTopics(ctx)
	if err != nil {
		return "", err
	}
	agents, err := s.ListAgents(ctx, metastore.AgentFilter{IncludeStale: true})
	if err != nil || len(topics)+len(agents) == 0 { // all else belongs to a topic
		return "", err
	}
	return fmt.Sprintf("%d topic(s) and %d agent(s)", len(topics), len(agents)), nil
}

// leaveEmpty wipes the store even after ctx has ended. It goes on until the store reads as empty,
// so that a backend whose lists are cut short is still cleaned.
func leaveEmpty(ctx context.Context, s *metastore.Store, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	held, err := describeHeld(ctx, s)
	for round := 0; held != "" && err == nil; round++ {
		if round == 100 {
			err = fmt.Errorf("deleting them leaves %s", held)
		} else if err = wipe(ctx, s); err == nil {
			held, err = describeHeld(ctx, s)
		}
	}
	if err != nil {
		return fmt.Errorf("the store could not be emptied: %w", err)
	}
	return nil
}

// wipe deletes every topic and agent.
func wipe(ctx context.Context, s *metastore.Store) error {
	topics, err := s.ListTopics(ctx)
	if err != nil {
		return err
	}
	for _, topic := range topics {
		if err := s.DeleteTopic(ctx, topic.Name); err != nil && !errors.Is(err, metastore.ErrNotFound) {
			return err
		}
	}
	agents, err := s.ListAgents(ctx, metastore.AgentFilter{IncludeStale: true})
	for _, agent := range agents {
		if err := s.DeregisterAgent(ctx, agent.ID); err != nil {
			return err
		}
	}
	return err
}
