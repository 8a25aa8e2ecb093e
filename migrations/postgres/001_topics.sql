-- Format 1: topics, partitions, segments and consumer offsets.
--
-- To apply by hand, make the schema, then run each file in order, in one transaction:
--   psql -c 'CREATE SCHEMA metastore'
--   psql -1 -v ON_ERROR_STOP=1 -c 'SET search_path = metastore' -f 001_topics.sql
--
-- Times are milliseconds since 1970, UTC. Keys sort bytewise. There are no foreign keys, so that
-- no row is locked by every write: delete topics through the library, which sweeps their rows.

CREATE TABLE metastore_migrations (
    version integer PRIMARY KEY
);

CREATE TABLE topics (
    name            text COLLATE "C" PRIMARY KEY,
    topic_id        text    NOT NULL,  -- new each time the name is created
    partition_count integer NOT NULL,
    retention_ns    bigint  NOT NULL,  -- 0: for ever
    config          jsonb   NOT NULL,
    base_epoch      bigint  NOT NULL,  -- a lease's first epoch is one more
    created_at      bigint  NOT NULL,
    deleting        boolean NOT NULL DEFAULT false  -- gone for all purposes; its rows await the sweep
);

CREATE TABLE partitions (
    topic           text COLLATE "C" NOT NULL,
    partition_id    integer NOT NULL,
    high_watermark  bigint  NOT NULL DEFAULT 0,
    segment_version bigint  NOT NULL DEFAULT 0,  -- raised by each change to the partition's segments
    PRIMARY KEY (topic, partition_id)
) WITH (fillfactor = 70);

CREATE TABLE segments (
    topic        text COLLATE "C" NOT NULL,
    partition_id integer NOT NULL,
    base_offset  bigint  NOT NULL,
    end_offset   bigint  NOT NULL,  -- inclusive
    segment_id   text    NOT NULL,
    record_count bigint  NOT NULL,
    size_bytes   bigint  NOT NULL,
    bucket       text    NOT NULL,
    object_key   text    NOT NULL,
    created_at   bigint  NOT NULL,
    PRIMARY KEY (topic, partition_id, end_offset)
);

CREATE TABLE consumer_offsets (
    consumer_group   text COLLATE "C" NOT NULL,
    topic            text COLLATE "C" NOT NULL,
    partition_id     integer NOT NULL,
    committed_offset bigint  NOT NULL,  -- the next offset to read
    metadata         text    NOT NULL,
    committed_at     bigint  NOT NULL,
    PRIMARY KEY (consumer_group, topic, partition_id)
) WITH (fillfactor = 70);

CREATE INDEX consumer_offsets_by_topic ON consumer_offsets (topic, partition_id);

INSERT INTO metastore_migrations (version) VALUES (1);
