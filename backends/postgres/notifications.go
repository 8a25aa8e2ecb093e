package postgres

import "github.com/metastore/metastore/backends/internal/pgstore"

// notifyStatements are the only ones that notify, because a transaction that does so takes a lock of
// the whole server as it commits. The server's channels belong to the database, so each schema has its own.
func notifyStatements(schema string) pgstore.NotifyStatements {
	return pgstore.NotifyStatements{
		PushChannel: "metastore_" + pgstore.Digest(schema),

		Store: `
WITH stored AS (
  INSERT INTO {schema}metastore_notifications (channel, token) VALUES (@channel, @token)
  ON CONFLICT (channel) DO UPDATE SET token = excluded.token
)
SELECT pg_catalog.pg_notify(@push_channel, @digest)`,

		Remove: `
WITH gone AS (DELETE FROM {schema}metastore_notifications WHERE channel = @channel)
SELECT pg_catalog.pg_notify(@push_channel, @digest)`,
	}
}
