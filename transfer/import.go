package transfer

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/metastore/metastore"
)

// Import stores an export. It reads the whole file and compares the destination with it before it
// writes anything, and compares them again at the end. What an interrupted import already wrote is
// not written twice.
func Import(ctx context.Context, to *metastore.Store, file io.ReadSeeker, opts Options) (Summary, error) {
	summary, err := Check(ctx, file, opts)
	if err != nil {
		return Summary{}, err
	}
	source := readFile(file, nil)
	if summary.StartOffsets > 0 {
		if keeps, err := keepsStarts(ctx, to); err != nil {
			return Summary{}, err
		} else if !keeps {
			source, summary.StartOffsets = withoutStarts(source), 0
		}
	}
	pass := func(phase string) records { return opts.follow(phase, summary.total(), source) }
	topics, err := survey(ctx, to, pass("comparing"))
	if err == nil {
		err = recallEpochs(ctx, to, topics)
	}
	if err == nil {
		err = makeRoom(ctx, to, topics, opts)
	}
	if err == nil {
		err = write(ctx, to, pass("writing"), topics)
	}
	if err == nil {
		err = dropEpochNotes(ctx, to, topics)
	}
	if err == nil {
		topics, err = survey(ctx, to, pass("verifying"))
	}
	if err != nil {
		return Summary{}, err
	}
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		if problem := cmp.Or(topics[name].differs, topics[name].lacks); problem != "" {
			return Summary{}, fmt.Errorf("%w: topic %q at the destination does not match in %s", ErrChanged, name, problem)
		}
	}
	return summary, nil
}

// Check reads a whole export and counts its records, or says at which line it is damaged.
func Check(ctx context.Context, file io.ReadSeeker, opts Options) (summary Summary, err error) {
	for r, err := range opts.follow("checking", 0, readFile(file, record.validate)) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return Summary{}, err
		}
		summary.count(r)
	}
	return summary, nil
}

// makeRoom refuses a destination with other data, or deletes the topics to be replaced.
func makeRoom(ctx context.Context, to *metastore.Store, topics map[string]*standing, opts Options) error {
	if !opts.Merge {
		if err := requireOnly(ctx, to, topics); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		if s := topics[name]; s.differs != "" && !opts.Replace {
			return fmt.Errorf("%w: %q differs in %s", ErrTopicDiffers, name, s.differs)
		}
	}
	for name, s := range topics {
		if s.differs != "" {
			if err := deleteKeepingEpoch(ctx, to, name, s); err != nil {
				return err
			}
		}
	}
	return nil
}

func requireOnly(ctx context.Context, to *metastore.Store, topics map[string]*standing) error {
	existing, err := to.ListTopics(ctx)
	if err != nil {
		return err
	}
	for _, topic := range existing {
		if topics[topic.Name] == nil {
			return fmt.Errorf("%w: topic %q", ErrOtherData, topic.Name)
		}
	}
	agents, err := to.ListAgents(ctx, metastore.AgentFilter{})
	if agents = slices.DeleteFunc(agents, isEpochNote); len(agents) > 0 {
		return fmt.Errorf("%w: live agent %q, which could start on a half-copied topic", ErrOtherData, agents[0].ID)
	}
	return err
}

// window is how many records are in flight.
const window = 4096

// write stores the records that the destination lacks.
func write(ctx context.Context, to *metastore.Store, source records, topics map[string]*standing) error {
	var pending []record
	for r, err := range source {
		if err != nil {
			return err
		}
		switch s := topics[r.Topic]; {
		case s == nil:
			return fmt.Errorf("%w: the file changed meanwhile", ErrChanged)
		case s.present > 0:
			s.present--
		case r.Type == topicRecord:
			r.Epoch = max(r.Epoch, s.epoch)
			err = r.put(ctx, to)
		default:
			// Setting a start offset trims its partition, so it must be over before any segment is written.
			if n := len(pending); n == window || n > 0 && pending[n-1].Type == startRecord && r.Type != startRecord {
				pending, err = pending[:0], writeWindow(ctx, to, pending)
			}
			pending = append(pending, r)
		}
		if err != nil {
			return err
		}
	}
	return writeWindow(ctx, to, pending)
}

// writeWindow writes in parallel. On a server one partition's segments would only contend, so they
// go in turn; on SQLite they share a commit.
func writeWindow(ctx context.Context, to *metastore.Store, pending []record) error {
	sharesCommits := to.Backend() == "sqlite"
	writers, ctx := errgroup.WithContext(ctx)
	if writers.SetLimit(16); sharesCommits {
		writers.SetLimit(256)
	}
	for len(pending) > 0 && ctx.Err() == nil {
		first, n := pending[0], 1
		for !sharesCommits && n < len(pending) && first.Type == segmentRecord && pending[n].Type == segmentRecord &&
			pending[n].Partition == first.Partition && pending[n].Topic == first.Topic {
			n++
		}
		run := pending[:n]
		pending = pending[n:]
		writers.Go(func() error {
			for _, r := range run {
				if err := r.put(ctx, to); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := writers.Wait(); err != nil || len(pending) == 0 {
		return err
	}
	return context.Cause(ctx)
}
