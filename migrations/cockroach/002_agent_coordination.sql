-- Format 2: agents and partition leases. Apply it as 001 describes.

CREATE TABLE IF NOT EXISTS agents (
    agent_id          text PRIMARY KEY,
    address           text UNIQUE,  -- NULL: none
    availability_zone text NOT NULL,
    agent_group       text NOT NULL,
    last_heartbeat    int8 NOT NULL,
    started_at        int8 NOT NULL,
    metadata          jsonb NOT NULL,
    incarnation       int8 NOT NULL,  -- random; new after each deregistration
    INDEX agents_by_group (agent_group),
    INDEX agents_by_zone (availability_zone)
);

-- A row outlives its lease and its holder, because it remembers the epoch. Never delete one while
-- its topic exists: the epoch would start again, and a deposed owner could write.
CREATE TABLE IF NOT EXISTS partition_leases (
    topic             text NOT NULL,
    partition_id      int4 NOT NULL,
    consumer_group    text NOT NULL,  -- '': the partition's leadership
    leader_agent_id   text NOT NULL DEFAULT '',  -- '': released
    agent_incarnation int8 NOT NULL DEFAULT 0,
    lease_expires_at  int8 NOT NULL DEFAULT 0,  -- not indexed, so that renewals touch no index
    acquired_at       int8 NOT NULL DEFAULT 0,
    epoch             int8 NOT NULL DEFAULT 0,  -- 0: never granted
    PRIMARY KEY (topic, consumer_group, partition_id),
    INDEX partition_leases_by_agent (leader_agent_id)
);

-- Who owns what, now. For people; the library does not read it. On a second run this
-- statement fails harmlessly.
CREATE VIEW live_leases AS
SELECT l.topic, l.partition_id, l.consumer_group, l.leader_agent_id, a.address, l.epoch,
       TIMESTAMPTZ '1970-01-01 00:00:00+00' + l.acquired_at * INTERVAL '1ms'      AS acquired_at,
       TIMESTAMPTZ '1970-01-01 00:00:00+00' + l.lease_expires_at * INTERVAL '1ms' AS expires_at
FROM partition_leases l
JOIN agents a ON a.agent_id = l.leader_agent_id AND a.incarnation = l.agent_incarnation
JOIN topics t ON t.name = l.topic AND NOT t.deleting
WHERE l.lease_expires_at > now()::decimal * 1000;

INSERT INTO metastore_migrations (version) VALUES (2) ON CONFLICT DO NOTHING;
