-- Format 1: topics, partitions, segments and consumer offsets.
--
-- To apply by hand, make the database, then run each file in order:
--   cockroach sql -e 'CREATE DATABASE metastore'
--   cockroach sql -d metastore < 001_topics.sql
-- Schema changes are not atomic here, so a file that was interrupted is simply run again.
--
-- Times are milliseconds since 1970, UTC. Keys sort bytewise. There are no foreign keys, so that
-- no row is locked by every write: delete topics through the library, which sweeps their rows.

CREATE TABLE IF NOT EXISTS metastore_migrations (
    version int4 PRIMARY KEY
);

CREATE TABLE IF NOT EXISTS topics (
    name            text PRIMARY KEY,
    topic_id        text NOT NULL,  -- new each time the name is created
    partition_count int4 NOT NULL,
    retention_ns    int8 NOT NULL,  -- 0: for ever
    config          jsonb NOT NULL,
    base_epoch      int8 NOT NULL,  -- a lease's first epoch is one more
    created_at      int8 NOT NULL,
    deleting        boolean NOT NULL DEFAULT false  -- gone for all purposes; its rows await the sweep
);

CREATE TABLE IF NOT EXISTS partitions (
    topic           text NOT NULL,
    partition_id    int4 NOT NULL,
    high_watermark  int8 NOT NULL DEFAULT 0,
    segment_version int8 NOT NULL DEFAULT 0,  -- raised by each change to the partition's segments
    PRIMARY KEY (topic, partition_id)
);

CREATE TABLE IF NOT EXISTS segments (
    topic        text NOT NULL,
    partition_id int4 NOT NULL,
    base_offset  int8 NOT NULL,
    end_offset   int8 NOT NULL,  -- inclusive
    segment_id   text NOT NULL,
    record_count int8 NOT NULL,
    size_bytes   int8 NOT NULL,
    bucket       text NOT NULL,
    object_key   text NOT NULL,
    created_at   int8 NOT NULL,
    PRIMARY KEY (topic, partition_id, end_offset)
);

CREATE TABLE IF NOT EXISTS consumer_offsets (
    consumer_group   text NOT NULL,
    topic            text NOT NULL,
    partition_id     int4 NOT NULL,
    committed_offset int8 NOT NULL,  -- the next offset to read
    metadata         text NOT NULL,
    committed_at     int8 NOT NULL,
    PRIMARY KEY (consumer_group, topic, partition_id),
    INDEX consumer_offsets_by_topic (topic, partition_id)
);

INSERT INTO metastore_migrations (version) VALUES (1) ON CONFLICT DO NOTHING;
