package dynamodb

import (
	"context"
	"errors"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

var errAddressMoved = driver.Again(errors.New("the address changed hands"))

func agentOf(it item) metastore.AgentInfo {
	return metastore.AgentInfo{
		ID: it.key().sk, Address: it.text("address"), AvailabilityZone: it.text("zone"), AgentGroup: it.text("group"),
		LastHeartbeat: it.instant("heartbeat"), StartedAt: it.instant("started"), Metadata: it.pairs("metadata"),
	}
}

func agentAttributes(a metastore.AgentInfo) item {
	return item{
		"address": text(a.Address), "zone": text(a.AvailabilityZone), "group": text(a.AgentGroup),
		"heartbeat": instant(a.LastHeartbeat), "started": instant(a.StartedAt), "metadata": pairs(a.Metadata),
	}
}

func incarnationOf(it item) driver.Incarnation { return driver.Incarnation(it.number("incarnation")) }

// sameRegistration is a condition on an agent's record, with the record as read for its values.
const sameRegistration = "#incarnation = :incarnation AND #address = :address"

// RegisterAgent first tries the usual case, a heartbeat from the same address. Its writes are sent
// once: a stray copy could undo a later heartbeat, or bring an incarnation back.
func (b *backend) RegisterAgent(ctx context.Context, agent metastore.AgentInfo) error {
	update := "SET #zone = :zone, #group = :group, #heartbeat = :heartbeat, #metadata = :metadata"
	if !agent.StartedAt.IsZero() {
		update += ", #started = :started"
	}
	return driver.Retry(ctx, func() error {
		agent.LastHeartbeat = b.now()
		stored, err := b.update(ctx, once, change{key: agentKey(agent.ID), update: update, condition: "#address = :address", values: agentAttributes(agent)})
		if !isConditionFailure(err) {
			return err
		}
		return b.register(ctx, driver.Heartbeat(agent, agentOf(stored), agent.LastHeartbeat), stored)
	})
}

// register registers an agent that is new, or has moved from the address in stored.
func (b *backend) register(ctx context.Context, agent metastore.AgentInfo, stored item) error {
	changes, err := b.claimAddress(ctx, agent)
	if err != nil {
		return err
	}
	record := change{key: agentKey(agent.ID), condition: sameRegistration + " AND #started = :started", values: stored}
	registration := item{"incarnation": stored["incarnation"]}
	if stored == nil {
		record.condition, registration["incarnation"] = ifAbsent, number(driver.NewIncarnation())
		changes = append(changes, change{key: registrationKey(agent.ID), put: registration})
	}
	if old := stored.text("address"); old != "" {
		changes = append(changes, change{key: addressKey(old), remove: true})
	}
	record.put = agentAttributes(agent).with(registration)
	return b.transact(ctx, once, append(changes, record)...)
}

// claimAddress returns the changes that give an agent its address and deregister a stale holder.
func (b *backend) claimAddress(ctx context.Context, agent metastore.AgentInfo) ([]change, error) {
	if agent.Address == "" {
		return nil, nil
	}
	claim := change{key: addressKey(agent.Address), put: item{"owner": text(agent.ID)}, condition: ifAbsent}
	taken, err := b.get(ctx, claim.key)
	if err != nil || taken == nil {
		return []change{claim}, err
	}
	record, err := b.get(ctx, agentKey(taken.text("owner")))
	holder := agentOf(record)
	switch {
	case err != nil:
		return nil, err
	case holder.Address != agent.Address || holder.ID == agent.ID:
		return nil, errAddressMoved
	case driver.AgentLive(holder, agent.LastHeartbeat):
		return nil, driver.AddressTaken(agent.Address, holder.ID)
	}
	claim.condition, claim.values = "#owner = :owner", taken
	return []change{
		claim,
		{key: record.key(), remove: true, condition: sameRegistration + " AND #heartbeat = :heartbeat", values: record},
		{key: registrationKey(holder.ID), remove: true},
	}, b.skew.Check()
}

func (b *backend) GetAgent(ctx context.Context, id string) (metastore.AgentInfo, error) {
	it, err := b.get(ctx, agentKey(id))
	if err == nil && it == nil {
		err = driver.NoAgent(id)
	}
	return agentOf(it), err
}

func (b *backend) ListAgents(ctx context.Context, filter metastore.AgentFilter) ([]metastore.AgentInfo, error) {
	now := b.now()
	items, err := b.query(ctx, under(agentsPK, ""), 0)
	var agents []metastore.AgentInfo
	for _, it := range items {
		if agent := agentOf(it); driver.AgentMatches(filter, agent, now) {
			agents = append(agents, agent)
		}
	}
	return agents, err
}

// DeregisterAgent touches no lease: without the registration, none of them is live.
func (b *backend) DeregisterAgent(ctx context.Context, id string) error {
	return driver.Retry(ctx, func() error {
		record, err := b.get(ctx, agentKey(id))
		if err != nil || record == nil {
			return err
		}
		changes := []change{
			{key: agentKey(id), remove: true, condition: sameRegistration, values: record},
			{key: registrationKey(id), remove: true},
		}
		if address := record.text("address"); address != "" {
			changes = append(changes, change{key: addressKey(address), remove: true})
		}
		return b.transact(ctx, repeatable, changes...)
	})
}
