package etcd

import (
	"context"
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/cli"
)

// These tests check what only this backend knows, and so the suite cannot.

func TestABadDSNNamesItsFaultAndNoSecret(t *testing.T) {
	for dsn, want := range map[string]string{
		"etcd:///name":                     "host and port",
		"etcd://host/name":                 "host and port",
		"etcd://host:1,/name":              "host and port",
		"etcd://root:secret/name":          "host and port",
		"etcd://root:secret@host:1/name":   "user or password",
		"etcd://host:1":                    "store's name",
		"etcd://host:1/name/topics":        "store's name",
		"etcd://host:1/name?timeout=5":     `"timeout" must be a positive duration`,
		"etcd://host:1/name?passwd=secret": `unknown parameter "passwd"`,
	} {
		_, err := parseDSN(dsn)
		require.ErrorIs(t, err, metastore.ErrInvalid, dsn)
		assert.ErrorContains(t, err, want, dsn)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestOnAServer(t *testing.T) {
	server, ctx := startServer(t), t.Context()

	t.Run("ForeignKeysAreRefusedAndLeftAlone", func(t *testing.T) {
		for _, value := range []string{"not JSON", `"JSON"`} {
			dsn := server.newDSN(t)
			require.NoError(t, withStore(dsn, func(b *backend) error {
				_, err := b.client.Put(ctx, b.prefix+"theirs", value)
				return err
			}))
			_, err := metastore.Open(ctx, dsn)
			assert.ErrorIs(t, err, metastore.ErrIncompatible)
			count, err := countKeys(ctx, dsn)
			require.NoError(t, err)
			assert.Equal(t, 1, count)
		}
	})

	t.Run("AnAttemptStartsOverIfItsRevisionIsCompacted", func(t *testing.T) {
		attempts := 0
		require.NoError(t, withStore(server.newDSN(t), func(b *backend) error {
			return b.transact(ctx, func(tx *txn) error {
				require.NoError(t, tx.get(record{formatKey, new(int)}))
				if attempts++; attempts == 1 {
					put, err := b.client.Put(ctx, b.prefix+"newer", "")
					require.NoError(t, err)
					_, err = b.client.Compact(ctx, put.Header.Revision)
					require.NoError(t, err)
				}
				return tx.get(record{formatKey, new(int)})
			})
		}))
		assert.Equal(t, 2, attempts)
	})

	t.Run("TheCommandCopiesAndShowsAStore", func(t *testing.T) {
		from, to := server.newDSN(t), server.newDSN(t)
		_, err := openStore(t, from).CreateTopic(ctx, metastore.Topic{Name: "orders", PartitionCount: 3})
		require.NoError(t, err)
		var out strings.Builder
		require.Zero(t, cli.Run(ctx, []string{"copy", from, to}, nil, &out, &out), &out)
		out.Reset()
		require.Zero(t, cli.Run(ctx, []string{"status", "--dsn", to}, nil, &out, &out), &out)
		assert.Contains(t, out.String(), "orders")
	})
}

func TestConformAsksForAStoreWhereThereIsNoSQLite(t *testing.T) {
	var out strings.Builder
	assert.Equal(t, 2, cli.Run(t.Context(), []string{"conform"}, nil, &out, &out))
	assert.Contains(t, out.String(), "name an empty store")
}

func TestAServerThatIsDownIsUnavailableThoughTheContextNeverEnds(t *testing.T) {
	_, err := metastore.Open(t.Context(), "etcd://"+freeAddress(t)+"/name?timeout=100ms")
	assert.ErrorIs(t, err, metastore.ErrUnavailable)
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
}

func TestAServerThatWantsAPasswordIsADenial(t *testing.T) {
	dsn, ctx := startServer(t).newDSN(t), t.Context()
	require.NoError(t, withStore(dsn, func(b *backend) error {
		_, err := b.client.UserAdd(ctx, "root", "secret")
		require.NoError(t, err)
		_, err = b.client.UserGrantRole(ctx, "root", "root")
		require.NoError(t, err)
		_, err = b.client.AuthEnable(ctx)
		return err
	}))
	_, err := metastore.Open(ctx, dsn)
	assert.ErrorIs(t, err, fs.ErrPermission)
	assert.NotErrorIs(t, err, metastore.ErrUnavailable)
}
