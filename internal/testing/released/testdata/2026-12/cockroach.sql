

CREATE TABLE IF NOT EXISTS metastore_migrations (
    version int4 PRIMARY KEY
);

CREATE TABLE IF NOT EXISTS topics (
    name            text PRIMARY KEY,
    topic_id        text NOT NULL,
    partition_count int4 NOT NULL,
    retention_ns    int8 NOT NULL,
    config          jsonb NOT NULL,
    base_epoch      int8 NOT NULL,
    created_at      int8 NOT NULL,
    deleting        boolean NOT NULL DEFAULT false
);

CREATE TABLE IF NOT EXISTS partitions (
    topic           text NOT NULL,
    partition_id    int4 NOT NULL,
    high_watermark  int8 NOT NULL DEFAULT 0,
    segment_version int8 NOT NULL DEFAULT 0,
    PRIMARY KEY (topic, partition_id)
);

CREATE TABLE IF NOT EXISTS segments (
    topic        text NOT NULL,
    partition_id int4 NOT NULL,
    base_offset  int8 NOT NULL,
    end_offset   int8 NOT NULL,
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
    committed_offset int8 NOT NULL,
    metadata         text NOT NULL,
    committed_at     int8 NOT NULL,
    PRIMARY KEY (consumer_group, topic, partition_id),
    INDEX consumer_offsets_by_topic (topic, partition_id)
);

INSERT INTO metastore_migrations (version) VALUES (1) ON CONFLICT DO NOTHING;


CREATE TABLE IF NOT EXISTS agents (
    agent_id          text PRIMARY KEY,
    address           text UNIQUE,
    availability_zone text NOT NULL,
    agent_group       text NOT NULL,
    last_heartbeat    int8 NOT NULL,
    started_at        int8 NOT NULL,
    metadata          jsonb NOT NULL,
    incarnation       int8 NOT NULL,
    INDEX agents_by_group (agent_group),
    INDEX agents_by_zone (availability_zone)
);
CREATE TABLE IF NOT EXISTS partition_leases (
    topic             text NOT NULL,
    partition_id      int4 NOT NULL,
    consumer_group    text NOT NULL,
    leader_agent_id   text NOT NULL DEFAULT '',
    agent_incarnation int8 NOT NULL DEFAULT 0,
    lease_expires_at  int8 NOT NULL DEFAULT 0,
    acquired_at       int8 NOT NULL DEFAULT 0,
    epoch             int8 NOT NULL DEFAULT 0,
    PRIMARY KEY (topic, consumer_group, partition_id),
    INDEX partition_leases_by_agent (leader_agent_id)
);
CREATE VIEW live_leases AS
SELECT l.topic, l.partition_id, l.consumer_group, l.leader_agent_id, a.address, l.epoch,
       TIMESTAMPTZ '1970-01-01 00:00:00+00' + l.acquired_at * INTERVAL '1ms'      AS acquired_at,
       TIMESTAMPTZ '1970-01-01 00:00:00+00' + l.lease_expires_at * INTERVAL '1ms' AS expires_at
FROM partition_leases l
JOIN agents a ON a.agent_id = l.leader_agent_id AND a.incarnation = l.agent_incarnation
JOIN topics t ON t.name = l.topic AND NOT t.deleting
WHERE l.lease_expires_at > now()::decimal * 1000;

INSERT INTO metastore_migrations (version) VALUES (2) ON CONFLICT DO NOTHING;
INSERT INTO topics VALUES (E'orders', E'U6GVNYQOYSSENEX7COHCNFVGL5', E'12', E'604800000000001', E'{\"\": \"\", \"é😀 \\\"\'\\\\/#%\\t\\n\\u001b\u2028\ufeff\": \"é😀 \\\"\'\\\\/#%\\t\\n\\u001b\u2028\ufeff\"}', E'0', E'1767323045006', E'f');
INSERT INTO topics VALUES (E'orders2', E'2A6QRJQ5GSDKSBOAZVKVMRDKXX', E'1', E'0', E'{}', E'9007199254740993', E'0', E'f');
INSERT INTO partitions VALUES (E'orders', E'0', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'1', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'2', E'110', E'3');
INSERT INTO partitions VALUES (E'orders', E'3', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'4', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'5', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'6', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'7', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'8', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'9', E'0', E'0');
INSERT INTO partitions VALUES (E'orders', E'10', E'110', E'3');
INSERT INTO partitions VALUES (E'orders', E'11', E'0', E'0');
INSERT INTO partitions VALUES (E'orders2', E'0', E'0', E'0');
INSERT INTO segments VALUES (E'orders', E'2', E'0', E'9', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'10', E'9007199254740993', E'logs', E'a/b', E'1767323045006');
INSERT INTO segments VALUES (E'orders', E'2', E'100', E'109', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'10', E'9007199254740993', E'logs', E'a/b', E'1767323045006');
INSERT INTO segments VALUES (E'orders', E'2', E'9223372036854775798', E'9223372036854775807', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'10', E'9007199254740993', E'logs', E'a/b', E'1767323045006');
INSERT INTO segments VALUES (E'orders', E'10', E'0', E'9', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'10', E'9007199254740993', E'logs', E'a/b', E'1767323045006');
INSERT INTO segments VALUES (E'orders', E'10', E'100', E'109', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'10', E'9007199254740993', E'logs', E'a/b', E'1767323045006');
INSERT INTO segments VALUES (E'orders', E'10', E'9223372036854775798', E'9223372036854775807', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'10', E'9007199254740993', E'logs', E'a/b', E'1767323045006');
INSERT INTO consumer_offsets VALUES (E'billing', E'orders', E'2', E'40', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'1796083200000');
INSERT INTO consumer_offsets VALUES (E'billing', E'orders', E'10', E'40', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'1796083200000');
INSERT INTO consumer_offsets VALUES (E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'orders', E'2', E'0', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'1796083200000');
INSERT INTO consumer_offsets VALUES (E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'orders', E'10', E'0', E'é😀 \"\'\\/#%\t\n\x1b\u2028\ufeff', E'1796083200000');
INSERT INTO agents VALUES (E'holder', E'host:1', E'zone', E'group', E'1796083200000', E'1796083200000', E'{\"k\": \"v\"}', E'2372274332288472461');
INSERT INTO partition_leases VALUES (E'orders', E'10', E'', E'holder', E'2372274332288472461', E'1796086800000', E'1796083200000', E'1');
INSERT INTO partition_leases VALUES (E'orders', E'2', E'billing', E'sampler', E'5271805791420183833', E'1796086800000', E'1796083200000', E'3');
