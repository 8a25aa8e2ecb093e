package pgstore

import (
	"cmp"
	"context"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

const registerAgent = `
INSERT INTO {schema}agents (agent_id, address, availability_zone, agent_group, last_heartbeat, started_at, metadata, incarnation)
SELECT $1::text, nullif($2::text, ''), $3::text, $4::text, clock.now, coalesce($6::int8, clock.now), $7::text::jsonb, $8::int8
FROM (SELECT coalesce($5::int8, {write_time}) AS now) clock
ON CONFLICT (agent_id) DO UPDATE
SET address = excluded.address, availability_zone = excluded.availability_zone, agent_group = excluded.agent_group,
    last_heartbeat = excluded.last_heartbeat, started_at = coalesce($6::int8, agents.started_at), metadata = excluded.metadata`

// RegisterAgent implements metastore.MetadataStore. The unique index on the address decides races.
func (b *Backend) RegisterAgent(ctx context.Context, a metastore.AgentInfo) error {
	return driver.Retry(ctx, func() error {
		_, err := b.exec(ctx, registerAgent, a.ID, a.Address, a.AvailabilityZone, a.AgentGroup, b.clock(),
			sqlstore.Millis(a.StartedAt), sqlstore.JSON(a.Metadata), int64(driver.NewIncarnation()))
		if State(err) != UniqueViolation {
			return err
		}
		rival, err := b.StaleRival(ctx, a)
		if err == nil && rival.ID != "" { // unless it has sent a heartbeat since
			_, err = b.exec(ctx, `DELETE FROM {schema}agents WHERE agent_id = $1 AND address = $2 AND last_heartbeat = $3`,
				rival.ID, a.Address, rival.LastHeartbeat.UnixMilli())
		}
		return cmp.Or(err, driver.ErrAgain)
	})
}

// DeregisterAgent implements metastore.MetadataStore. It touches no lease: without the
// incarnation, none of them is live.
func (b *Backend) DeregisterAgent(ctx context.Context, id string) error {
	_, err := b.exec(ctx, `DELETE FROM {schema}agents WHERE agent_id = $1`, id)
	return err
}
