package consul

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// tidyTimeout bounds the clearing away of a session. One that is missed ends by its TTL.
const tidyTimeout = 5 * time.Second

// commitWithSession commits ops, and with them locks an agent's registration by a new session.
// After any failure it destroys the session, which ends no lease even if the commit did apply.
func (b *backend) commitWithSession(ctx context.Context, v view, agentID string, ops ...*api.KVTxnOp) error {
	entry := &api.SessionEntry{
		// The random part finds the session again if its ID is lost with the reply.
		Name:     fmt.Sprintf("%s %s", b.key(agents, agentID), rand.Text()),
		Behavior: api.SessionBehaviorRelease,
		TTL:      metastore.HeartbeatTimeout.String(),
		// The least there is: 0 means 15 s, in which nobody could take the leases over.
		LockDelay: time.Millisecond,
	}
	var session string
	err := b.request(ctx, func(ctx context.Context) (err error) {
		session, _, err = b.client.Session().CreateNoChecks(entry, new(api.WriteOptions).WithContext(ctx))
		return err
	})
	if err != nil {
		if errors.Is(err, metastore.ErrUnavailable) || ctx.Err() != nil {
			b.tidy(ctx, func(ctx context.Context) { b.destroyNamed(ctx, entry.Name) })
		}
		return fmt.Errorf("creating a session: %w", err)
	}
	if _, err = b.commit(ctx, append(ops, v.swapLocked(b.key(registrations, agentID), encode(agentID), session)...)...); err != nil {
		b.dropSession(ctx, session)
	}
	return err
}

// renewSession gives driver.ErrAgain if the session has just ended, as a new read will show.
func (b *backend) renewSession(ctx context.Context, session string) error {
	var entry *api.SessionEntry
	err := b.harmless(ctx, func(ctx context.Context) (err error) {
		entry, _, err = b.client.Session().Renew(session, new(api.WriteOptions).WithContext(ctx))
		return err
	})
	if err != nil {
		return fmt.Errorf("renewing the session: %w", err)
	}
	if entry == nil {
		return driver.Again(errors.New("the session has ended"))
	}
	return nil
}

// retire drops the session of a registration that a commit deleted, or may have.
func (b *backend) retire(ctx context.Context, session string, outcome error) {
	if outcome == nil || errors.Is(outcome, metastore.ErrUnavailable) || ctx.Err() != nil {
		b.dropSession(ctx, session)
	}
}

func (b *backend) dropSession(ctx context.Context, session string) {
	if session != "" {
		b.tidy(ctx, func(ctx context.Context) { b.destroy(ctx, session) })
	}
}

func (b *backend) destroy(ctx context.Context, session string) {
	_ = b.harmless(ctx, func(ctx context.Context) error { // failing that, its TTL ends it
		_, err := b.client.Session().Destroy(session, new(api.WriteOptions).WithContext(ctx))
		return err
	})
}

func (b *backend) destroyNamed(ctx context.Context, name string) {
	var sessions []*api.SessionEntry
	_ = b.harmless(ctx, func(ctx context.Context) (err error) { // failing that, its TTL ends it
		sessions, _, err = b.client.Session().List((&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
		return err
	})
	for _, session := range sessions {
		if session.Name == name {
			b.destroy(ctx, session.ID)
		}
	}
}

// tidy runs work to its end even if ctx ends. The caller waits only until then, and Close for the rest.
func (b *backend) tidy(ctx context.Context, work func(context.Context)) {
	done := make(chan struct{})
	b.mu.Lock()
	if b.closed {
		b.mu.Unlock()
		return
	}
	b.tidying.Go(func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
		defer cancel()
		work(ctx)
	})
	b.mu.Unlock()
	select {
	case <-done:
	case <-ctx.Done():
	}
}
