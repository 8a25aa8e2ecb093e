// Package transfer moves topics, with their settings, start offsets, watermarks, segments and offsets,
// between any two stores, directly or through a file.
//
// Agents, leases, drains and pins stay behind. A copied topic has a new ID, so no old fence fits it,
// and its BaseEpoch is the highest epoch granted on it, so every later epoch is above the old ones. Commit
// times are the destination's.
//
// All three operations stream, verify what they did, and can be run again after an interruption.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/overview"
)

var (
	// ErrDamaged means that a file is not a whole, unchanged export. The message gives the line.
	ErrDamaged = errors.New("not a complete export")
	// ErrLiveLeases means that the source is in use. See Options.AllowLive.
	ErrLiveLeases = errors.New("the source has live leases")
	// ErrOtherData means that the destination holds other topics, or live agents. See Options.Merge.
	ErrOtherData = errors.New("the destination holds other data")
	// ErrTopicDiffers means that the destination has a topic of the same name that is not an
	// unfinished copy. See Options.Replace.
	ErrTopicDiffers = errors.New("the destination has a different topic of the same name")
	// ErrChanged means that verification failed, as when a store was written to meanwhile.
	ErrChanged = errors.New("verification failed")
)

// Options lift the refusals, and follow the progress.
type Options struct {
	// AllowLive reads a source that is in use. The result is then no snapshot, and BaseEpoch covers
	// only the epochs granted before each topic was read.
	AllowLive bool
	// Merge writes beside the destination's other topics and live agents.
	Merge bool
	// Replace deletes a destination topic that has a copied topic's name and differs from it.
	Replace bool
	// Progress, if not nil, is called now and then with the records done in a phase, such as
	// "writing". total is 0 where it is not known.
	Progress func(phase string, done, total int64)
}

// Summary counts what was moved.
type Summary struct {
	Topics     int64 `json:"topics"`
	Watermarks int64 `json:"watermarks"` // those above 0
	Segments   int64 `json:"segments"`
	Offsets    int64 `json:"offsets"`
	// StartOffsets counts those above 0. A destination that keeps none is given none.
	StartOffsets int64 `json:"start_offsets,omitempty"`
}

func (s Summary) total() int64 {
	return s.Topics + s.Watermarks + s.Segments + s.Offsets + s.StartOffsets
}

func (s *Summary) count(r record) {
	switch r.Type {
	case topicRecord:
		s.Topics++
	case startRecord:
		s.StartOffsets++
	case watermarkRecord:
		s.Watermarks++
	case segmentRecord:
		s.Segments++
	case offsetRecord:
		s.Offsets++
	}
}

// Export writes a store to w as JSON Lines. It reads the store twice, and writes the closing record
// only if both readings agree, so a failed export can never be imported.
func Export(ctx context.Context, from *metastore.Store, w io.Writer, opts Options) (Summary, error) {
	file, err := snapshot(ctx, from, w, opts)
	if err == nil {
		err = requireUnchanged(ctx, from, file, opts)
	}
	if err != nil {
		return Summary{}, err
	}
	return file.summary, file.close()
}

// Copy moves one store's data to another, through a temporary file in [os.TempDir].
func Copy(ctx context.Context, from, to *metastore.Store, opts Options) (_ Summary, err error) {
	if err := requireDistinct(ctx, from, to); err != nil {
		return Summary{}, err
	}
	spool, err := os.CreateTemp("", "metastore-copy-*.jsonl")
	if err != nil {
		return Summary{}, err
	}
	unlinked := os.Remove(spool.Name()) == nil // where the system allows it, so that a kill leaves nothing
	defer func() {
		if err = errors.Join(err, spool.Close()); !unlinked {
			err = errors.Join(err, os.Remove(spool.Name()))
		}
	}()
	file, err := snapshot(ctx, from, spool, opts)
	if err == nil {
		err = file.close()
	}
	var summary Summary
	if err == nil {
		summary, err = Import(ctx, to, spool, opts)
	}
	if err != nil {
		return Summary{}, err
	}
	return summary, requireUnchanged(ctx, from, file, opts)
}

// snapshot writes all but the closing record.
func snapshot(ctx context.Context, from *metastore.Store, w io.Writer, opts Options) (*writer, error) {
	if !opts.AllowLive {
		if err := requireIdle(ctx, from); err != nil {
			return nil, err
		}
	}
	file := newWriter(w)
	return file, file.writeAll(opts.follow("reading", 0, readStore(ctx, from)))
}

func requireUnchanged(ctx context.Context, from *metastore.Store, first *writer, opts Options) error {
	if opts.AllowLive {
		return nil
	}
	second := newWriter(io.Discard)
	if err := second.writeAll(opts.follow("rereading", first.summary.total(), readStore(ctx, from))); err != nil {
		return err
	}
	if second.sum != first.sum {
		return fmt.Errorf("%w: the source changed meanwhile; stop whatever writes to it, and run again", ErrChanged)
	}
	return nil
}

// requireIdle refuses a source in which anybody owns a partition. A member whose session has run out
// owns none, though its leases may last for hours more.
func requireIdle(ctx context.Context, from *metastore.Store) error {
	agents, err := overview.ReadAgents(ctx, from)
	if err != nil {
		return err
	}
	topics, err := from.ListTopics(ctx)
	for _, topic := range topics {
		live, err := from.ListPartitionLeases(ctx, metastore.LeaseFilter{Topic: topic.Name})
		if err != nil {
			return err
		}
		for _, lease := range live {
			if owner := agents.Owner(lease); owner != "" {
				return fmt.Errorf("%w: agent %q holds partition %d of topic %q", ErrLiveLeases, owner, lease.Partition, topic.Name)
			}
		}
	}
	return err
}

// requireDistinct keeps Replace from deleting the source under another spelling of its DSN.
func requireDistinct(ctx context.Context, from, to *metastore.Store) error {
	topics, err := from.ListTopics(ctx)
	if len(topics) == 0 {
		return err
	}
	twin, err := to.GetTopic(ctx, topics[0].Name)
	if twin.ID == topics[0].ID {
		return fmt.Errorf("%w: the source and the destination are the same store", metastore.ErrInvalid)
	}
	if errors.Is(err, metastore.ErrNotFound) {
		return nil
	}
	return err
}

// follow reports a stream's progress.
func (o Options) follow(phase string, total int64, source records) records {
	if o.Progress == nil {
		return source
	}
	return func(yield func(record, error) bool) {
		var done int64
		for r, err := range source {
			if done%256 == 0 {
				o.Progress(phase, done, total)
			}
			if !yield(r, err) {
				return
			}
			done++
		}
		o.Progress(phase, done, total)
	}
}
