package memory

import (
	"context"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

func (b *backend) RenewSession(_ context.Context, agentID string, metadata map[string]string) (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a, ok := b.agents[agentID]
	if !ok {
		return driver.NoAgent(agentID)
	}
	a.AgentInfo, _, err = driver.RenewSession(a.AgentInfo, metadata, b.now())
	b.agents[agentID] = a
	return err
}

func (b *backend) ExpireAgent(_ context.Context, seen metastore.AgentInfo) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if a, ok := b.agents[seen.ID]; ok {
		if err := driver.CheckUnchanged(seen, a.AgentInfo); err != nil {
			return err
		}
	}
	delete(b.agents, seen.ID)
	return nil
}

func (b *backend) ReadClock(context.Context) (time.Time, error) { return b.now(), nil }
