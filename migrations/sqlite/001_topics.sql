-- Format 1: topics, partitions, segments and consumer offsets.
--
-- To apply by hand, run each file in order, in one transaction:
--   sqlite3 -bail meta.db BEGIN '.read 001_topics.sql' COMMIT
--
-- Times are milliseconds since 1970, UTC. There are no foreign keys, which SQLite enforces only on
-- connections that ask: delete topics through the library, which sweeps their rows.

CREATE TABLE metastore_migrations (
    version INTEGER PRIMARY KEY
) STRICT;

CREATE TABLE topics (
    name            TEXT    NOT NULL PRIMARY KEY,
    topic_id        TEXT    NOT NULL,  -- new each time the name is created
    partition_count INTEGER NOT NULL,
    retention_ns    INTEGER NOT NULL,  -- 0: for ever
    base_epoch      INTEGER NOT NULL,  -- a lease's first epoch is one more
    created_at      INTEGER NOT NULL,
    deleting        INTEGER NOT NULL DEFAULT 0,  -- gone for all purposes; its rows await the sweep
    config          TEXT    NOT NULL   -- JSON
) STRICT;

CREATE TABLE partitions (
    topic          TEXT    NOT NULL,
    partition_id   INTEGER NOT NULL,
    high_watermark INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (topic, partition_id)
) STRICT, WITHOUT ROWID;

CREATE TABLE segments (
    topic        TEXT    NOT NULL,
    partition_id INTEGER NOT NULL,
    end_offset   INTEGER NOT NULL,  -- inclusive
    base_offset  INTEGER NOT NULL,
    segment_id   TEXT    NOT NULL,
    record_count INTEGER NOT NULL,
    size_bytes   INTEGER NOT NULL,
    bucket       TEXT    NOT NULL,
    object_key   TEXT    NOT NULL,
    created_at   INTEGER NOT NULL,
    PRIMARY KEY (topic, partition_id, end_offset)
) STRICT, WITHOUT ROWID;

CREATE TABLE consumer_offsets (
    consumer_group   TEXT    NOT NULL,
    topic            TEXT    NOT NULL,
    partition_id     INTEGER NOT NULL,
    committed_offset INTEGER NOT NULL,  -- the next offset to read
    metadata         TEXT    NOT NULL,
    committed_at     INTEGER NOT NULL,
    PRIMARY KEY (consumer_group, topic, partition_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX consumer_offsets_by_topic ON consumer_offsets (topic, partition_id);

INSERT INTO metastore_migrations (version) VALUES (1);
