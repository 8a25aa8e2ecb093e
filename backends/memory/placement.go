package memory

import (
	"context"
	"maps"
	"slices"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/driver"
)

func (b *backend) SetDrain(_ context.Context, name string, drained bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.drains[name] = true; !drained {
		delete(b.drains, name)
	}
	return nil
}

func (b *backend) SetPin(_ context.Context, key metastore.LeaseKey, name string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	t, err := b.topicOf(key.Topic, key.Partition)
	if err != nil {
		return err
	}
	if t.pins[key] = name; name == "" {
		delete(t.pins, key)
	}
	return nil
}

func (b *backend) GetPlacement(_ context.Context, consumerGroup *string) (metastore.Placement, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	placement := metastore.Placement{Drains: slices.Sorted(maps.Keys(b.drains))}
	for _, t := range b.topics {
		for key, name := range t.pins {
			if consumerGroup == nil || *consumerGroup == key.ConsumerGroup {
				placement.Pins = append(placement.Pins, metastore.Pin{LeaseKey: key, Name: name})
			}
		}
	}
	slices.SortFunc(placement.Pins, func(a, b metastore.Pin) int { return driver.CompareKeys(a.LeaseKey, b.LeaseKey) })
	return placement, nil
}
