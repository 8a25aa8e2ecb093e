-- Format 2: agents and partition leases. Apply it as 001 describes.

CREATE TABLE agents (
    agent_id          text COLLATE "C" PRIMARY KEY,
    address           text UNIQUE,  -- NULL: none
    availability_zone text   NOT NULL,
    agent_group       text   NOT NULL,
    last_heartbeat    bigint NOT NULL,
    started_at        bigint NOT NULL,
    metadata          jsonb  NOT NULL,
    incarnation       bigint NOT NULL  -- random; new after each deregistration
) WITH (fillfactor = 50);

CREATE INDEX agents_by_group ON agents (agent_group);
CREATE INDEX agents_by_zone ON agents (availability_zone);

-- A row outlives its lease and its holder, because it remembers the epoch. Never delete one while
-- its topic exists: the epoch would start again, and a deposed owner could write.
CREATE TABLE partition_leases (
    topic             text COLLATE "C" NOT NULL,
    partition_id      integer NOT NULL,
    consumer_group    text COLLATE "C" NOT NULL,  -- '': the partition's leadership
    leader_agent_id   text COLLATE "C" NOT NULL DEFAULT '',  -- '': released
    agent_incarnation bigint NOT NULL DEFAULT 0,
    lease_expires_at  bigint NOT NULL DEFAULT 0,  -- not indexed, so that renewals touch no index
    acquired_at       bigint NOT NULL DEFAULT 0,
    epoch             bigint NOT NULL DEFAULT 0,  -- 0: never granted
    PRIMARY KEY (topic, consumer_group, partition_id)
) WITH (fillfactor = 45);  -- room for a batch to renew every row of a page in place

CREATE INDEX partition_leases_by_agent ON partition_leases (leader_agent_id);

-- Who owns what, now. For people; the library does not read it.
CREATE VIEW live_leases AS
SELECT l.topic, l.partition_id, l.consumer_group, l.leader_agent_id, a.address, l.epoch,
       to_timestamp(l.acquired_at / 1000.0)      AS acquired_at,
       to_timestamp(l.lease_expires_at / 1000.0) AS expires_at
FROM partition_leases l
JOIN agents a ON a.agent_id = l.leader_agent_id AND a.incarnation = l.agent_incarnation
JOIN topics t ON t.name = l.topic AND NOT t.deleting
WHERE to_timestamp(l.lease_expires_at / 1000.0) > statement_timestamp();

INSERT INTO metastore_migrations (version) VALUES (2);
