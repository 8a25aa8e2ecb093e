

CREATE TABLE metastore_migrations (
    version integer PRIMARY KEY
);

CREATE TABLE topics (
    name            text COLLATE "C" PRIMARY KEY,
    topic_id        text    NOT NULL,
    partition_count integer NOT NULL,
    retention_ns    bigint  NOT NULL,
    config          jsonb   NOT NULL,
    base_epoch      bigint  NOT NULL,
    created_at      bigint  NOT NULL,
    deleting        boolean NOT NULL DEFAULT false
);

CREATE TABLE partitions (
    topic           text COLLATE "C" NOT NULL,
    partition_id    integer NOT NULL,
    high_watermark  bigint  NOT NULL DEFAULT 0,
    segment_version bigint  NOT NULL DEFAULT 0,
    PRIMARY KEY (topic, partition_id)
) WITH (fillfactor = 70);

CREATE TABLE segments (
    topic        text COLLATE "C" NOT NULL,
    partition_id integer NOT NULL,
    base_offset  bigint  NOT NULL,
    end_offset   bigint  NOT NULL,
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
    committed_offset bigint  NOT NULL,
    metadata         text    NOT NULL,
    committed_at     bigint  NOT NULL,
    PRIMARY KEY (consumer_group, topic, partition_id)
) WITH (fillfactor = 70);

CREATE INDEX consumer_offsets_by_topic ON consumer_offsets (topic, partition_id);

INSERT INTO metastore_migrations (version) VALUES (1);


CREATE TABLE agents (
    agent_id          text COLLATE "C" PRIMARY KEY,
    address           text UNIQUE,
    availability_zone text   NOT NULL,
    agent_group       text   NOT NULL,
    last_heartbeat    bigint NOT NULL,
    started_at        bigint NOT NULL,
    metadata          jsonb  NOT NULL,
    incarnation       bigint NOT NULL
) WITH (fillfactor = 50);

CREATE INDEX agents_by_group ON agents (agent_group);
CREATE INDEX agents_by_zone ON agents (availability_zone);
CREATE TABLE partition_leases (
    topic             text COLLATE "C" NOT NULL,
    partition_id      integer NOT NULL,
    consumer_group    text COLLATE "C" NOT NULL,
    leader_agent_id   text COLLATE "C" NOT NULL DEFAULT '',
    agent_incarnation bigint NOT NULL DEFAULT 0,
    lease_expires_at  bigint NOT NULL DEFAULT 0,
    acquired_at       bigint NOT NULL DEFAULT 0,
    epoch             bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (topic, consumer_group, partition_id)
) WITH (fillfactor = 45);

CREATE INDEX partition_leases_by_agent ON partition_leases (leader_agent_id);
CREATE VIEW live_leases AS
SELECT l.topic, l.partition_id, l.consumer_group, l.leader_agent_id, a.address, l.epoch,
       to_timestamp(l.acquired_at / 1000.0)      AS acquired_at,
       to_timestamp(l.lease_expires_at / 1000.0) AS expires_at
FROM partition_leases l
JOIN agents a ON a.agent_id = l.leader_agent_id AND a.incarnation = l.agent_incarnation
JOIN topics t ON t.name = l.topic AND NOT t.deleting
WHERE to_timestamp(l.lease_expires_at / 1000.0) > statement_timestamp();

INSERT INTO metastore_migrations (version) VALUES (2);
INSERT INTO topics VALUES (E'orders', E'DLDGKYHT2QHJ72OLA5IQCZ5K6U', E'12', E'604800000000001', E'{\"\": \"\", \"é😀 \\\"\'\\\\/#%\\t\\n\\u001b\u2028\ufeff\": \"é😀 \\\"\'\\\\/#%\\t\\n\\u001b\u2028\ufeff\"}', E'0', E'1767323045006', E'f');
INSERT INTO topics VALUES (E'orders2', E'OSMYXIENY44CNJFMX676GTPDT5', E'1', E'0', E'{}', E'9007199254740993', E'0', E'f');
INSERT INTO partitions VALUES (E'orders', E'0', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'1', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'3', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'4', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'5', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'6', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'7', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'8', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'9', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'11', E'0', E'0');
INSERT INTO partitions VALUES (E'orders2', E'0', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'2', E'110', E'3');
INSERT INTO partitions VALUES (E'orders', E'10', E'110', E'3');
INSERT INTO segments VALUES (E'orders', E'2', E'0', E'9', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'10', E'9007199254740993', E'logs', E'a/b', E'1767323045006');
INSERT INTO segments VALUES (E'orders', E'2', E'100', E'109', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'10', E'9007199254740993', E'logs', E'a/b', E'1767323045006');
INSERT INTO segments VALUES (E'orders', E'2', E'9223372036854775798', E'9223372036854775807', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'10', E'9007199254740993', E'logs', E'a/b', E'1767323045006');
INSERT INTO segments VALUES (E'orders', E'10', E'0', E'9', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'10', E'9007199254740993', E'logs', E'a/b', E'1767323045006');
INSERT INTO segments VALUES (E'orders', E'10', E'100', E'109', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'10', E'9007199254740993', E'logs', E'a/b', E'1767323045006');
INSERT INTO segments VALUES (E'orders', E'10', E'9223372036854775798', E'9223372036854775807', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'10', E'9007199254740993', E'logs', E'a/b', E'1767323045006');
INSERT INTO consumer_offsets VALUES (E'billing', E'orders', E'2', E'40', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'1796083200000');
INSERT INTO consumer_offsets VALUES (E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'orders', E'2', E'0', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'1796083200000');
INSERT INTO consumer_offsets VALUES (E'billing', E'orders', E'10', E'40', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'1796083200000');
INSERT INTO consumer_offsets VALUES (E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'orders', E'10', E'0', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'1796083200000');
INSERT INTO agents VALUES (E'holder', E'host:1', E'zone', E'group', E'1796083200000', E'1796083200000', E'{\"k\": \"v\"}', E'1399784816808643240');
INSERT INTO partition_leases VALUES (E'orders', E'2', E'billing', E'sampler', E'4204636822257453962', E'1796086800000', E'1796083200000', E'3');
INSERT INTO partition_leases VALUES (E'orders', E'10', E'', E'holder', E'1399784816808643240', E'1796086800000', E'1796083200000', E'1');
