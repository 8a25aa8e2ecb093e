package cockroach

import "github.com/metastore/metastore/backends/internal/pgstore"

// notifyStatements only store, because the server has no LISTEN.
var notifyStatements = pgstore.NotifyStatements{
	Store:  `UPSERT INTO {schema}metastore_notifications (channel, token) VALUES (@channel, @token)`,
	Remove: `DELETE FROM {schema}metastore_notifications WHERE channel = @channel`,
}
