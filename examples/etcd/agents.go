package etcd

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

// registration is an agent as stored. The zero value is an agent that is not registered.
type registration struct {
	metastore.AgentInfo
	Incarnation driver.Incarnation
}

// RegisterAgent is guarded like any other write. A plain put could bring back the incarnation that
// a racing DeregisterAgent removed, and with it leases that had ended.
func (b *backend) RegisterAgent(ctx context.Context, agent metastore.AgentInfo) error {
	return b.transact(ctx, func(tx *txn) error {
		var stored registration
		if err := tx.get(record{key(agents, agent.ID), &stored}); err != nil {
			return err
		}
		if agent.Address != stored.Address {
			tx.freeAddress(stored.Address)
			if err := tx.claimAddress(agent.Address, agent.ID); err != nil {
				return err
			}
		}
		return tx.put(key(agents, agent.ID), registration{
			AgentInfo:   driver.Heartbeat(agent, stored.AgentInfo, b.now()),
			Incarnation: cmp.Or(stored.Incarnation, driver.NewIncarnation()),
		})
	})
}

func (b *backend) GetAgent(ctx context.Context, id string) (metastore.AgentInfo, error) {
	var stored registration
	err := b.transact(ctx, func(tx *txn) error { return tx.get(record{key(agents, id), &stored}) })
	if err == nil && stored.Incarnation == 0 {
		err = driver.NoAgent(id)
	}
	return stored.AgentInfo, err
}

func (b *backend) ListAgents(ctx context.Context, filter metastore.AgentFilter) (list []metastore.AgentInfo, err error) {
	now := b.now()
	var registered map[string]registration
	err = b.transact(ctx, func(tx *txn) error {
		registered, err = tx.registrations()
		return err
	})
	for _, id := range slices.Sorted(maps.Keys(registered)) {
		if agent := registered[id].AgentInfo; driver.AgentMatches(filter, agent, now) {
			list = append(list, agent)
		}
	}
	return list, err
}

// DeregisterAgent touches no lease: without the incarnation, none of them is live.
func (b *backend) DeregisterAgent(ctx context.Context, id string) error {
	return b.transact(ctx, func(tx *txn) error {
		var stored registration
		if err := tx.get(record{key(agents, id), &stored}); err != nil || stored.Incarnation == 0 {
			return err
		}
		tx.freeAddress(stored.Address)
		tx.delete(under(key(agents, id)))
		return nil
	})
}

// claimAddress gives an address to an agent that does not have it, and deregisters a stale owner.
func (tx *txn) claimAddress(address, id string) error {
	if address == "" {
		return nil
	}
	var ownerID string
	if err := tx.get(record{key(addresses, address), &ownerID}); err != nil {
		return err
	}
	if ownerID != "" {
		var owner registration
		if err := tx.get(record{key(agents, ownerID), &owner}); err != nil {
			return err
		}
		if driver.AgentLive(owner.AgentInfo, tx.b.now()) {
			return driver.AddressTaken(address, ownerID)
		}
		tx.delete(under(key(agents, ownerID)))
	}
	return tx.put(key(addresses, address), id)
}

func (tx *txn) freeAddress(address string) {
	if address != "" {
		tx.delete(under(key(addresses, address)))
	}
}

// registrations reads every agent, by ID.
func (tx *txn) registrations() (map[string]registration, error) {
	list, err := scan[registration](tx, under(key(agents)), 0)
	byID := make(map[string]registration, len(list))
	for _, r := range list {
		byID[r.ID] = r
	}
	return byID, err
}
