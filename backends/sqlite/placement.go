package sqlite

import (
	"context"
	"slices"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/internal/sqlstore"
	"github.com/metastore/metastore/driver"
)

func (b *backend) SetDrain(ctx context.Context, name string, drained bool) error {
	statement := `DELETE FROM metastore_drains WHERE name = $1`
	if drained {
		statement = `INSERT INTO metastore_drains (name) VALUES ($1) ON CONFLICT DO NOTHING`
	}
	return b.write(ctx, func(tx *txn) error {
		_, err := tx.exec(statement, name)
		return err
	})
}

func (b *backend) SetPin(ctx context.Context, key metastore.LeaseKey, name string) error {
	return b.write(ctx, func(tx *txn) error {
		lease, err := tx.Lease(tx.ctx, key)
		switch {
		case err != nil:
		case name == "":
			_, err = tx.exec(`DELETE FROM metastore_pins WHERE `+leaseRow, key.Topic, key.ConsumerGroup, key.Partition)
		default:
			_, err = tx.exec(`REPLACE INTO metastore_pins (topic, consumer_group, partition_id, topic_id, name) VALUES ($1, $2, $3, $4, $5)`,
				key.Topic, key.ConsumerGroup, key.Partition, lease.TopicID, name)
		}
		return err
	})
}

// selectPlacement gives each drain as a pin without a topic. CROSS JOIN makes SQLite start from the
// pins, however many topics there are.
const selectPlacement = `
SELECT '', '', 0, name FROM metastore_drains
UNION ALL
SELECT p.topic, p.consumer_group, p.partition_id, p.name FROM metastore_pins p CROSS JOIN topics t
WHERE t.name = p.topic AND t.topic_id = p.topic_id AND NOT t.deleting`

const selectGroupPlacement = selectPlacement + ` AND p.consumer_group = $1`

func (b *backend) GetPlacement(ctx context.Context, consumerGroup *string) (placement metastore.Placement, _ error) {
	statement, args := selectPlacement, []any(nil)
	if consumerGroup != nil {
		statement, args = selectGroupPlacement, []any{*consumerGroup}
	}
	orders, err := sqlstore.Collect(ctx, b.read, func(rows sqlstore.Rows) (pin metastore.Pin, err error) {
		err = rows.Scan(&pin.Topic, &pin.ConsumerGroup, &pin.Partition, &pin.Name)
		return pin, err
	}, statement, args...)
	for _, order := range orders {
		if order.Topic == "" {
			placement.Drains = append(placement.Drains, order.Name)
		} else {
			placement.Pins = append(placement.Pins, order)
		}
	}
	slices.Sort(placement.Drains)
	slices.SortFunc(placement.Pins, func(a, b metastore.Pin) int { return driver.CompareKeys(a.LeaseKey, b.LeaseKey) })
	return placement, err
}
