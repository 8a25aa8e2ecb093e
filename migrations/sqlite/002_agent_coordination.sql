-- Format 2: agents and partition leases. Apply it as 001 describes.

CREATE TABLE agents (
    agent_id          TEXT    NOT NULL PRIMARY KEY,
    incarnation       INTEGER NOT NULL,  -- random; new after each deregistration
    address           TEXT    UNIQUE,    -- NULL: none
    availability_zone TEXT    NOT NULL,
    agent_group       TEXT    NOT NULL,
    last_heartbeat    INTEGER NOT NULL,
    started_at        INTEGER NOT NULL,
    metadata          TEXT    NOT NULL   -- JSON
) STRICT;

CREATE INDEX agents_by_group ON agents (agent_group);
CREATE INDEX agents_by_zone ON agents (availability_zone);

-- A row outlives its lease and its holder, because it remembers the epoch. Never delete one while
-- its topic exists: the epoch would start again, and a deposed owner could write.
CREATE TABLE partition_leases (
    topic             TEXT    NOT NULL,
    consumer_group    TEXT    NOT NULL,  -- '': the partition's leadership
    partition_id      INTEGER NOT NULL,
    leader_agent_id   TEXT    NOT NULL,  -- '': released
    agent_incarnation INTEGER NOT NULL,
    lease_expires_at  INTEGER NOT NULL,  -- not indexed, so that renewals touch no index
    acquired_at       INTEGER NOT NULL,
    epoch             INTEGER NOT NULL,
    PRIMARY KEY (topic, consumer_group, partition_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX partition_leases_by_agent ON partition_leases (leader_agent_id);

-- Who owns what, now. For people; the library does not read it.
CREATE VIEW live_leases AS
SELECT l.topic, l.partition_id, l.consumer_group, l.leader_agent_id, a.address, l.epoch,
       strftime('%Y-%m-%d %H:%M:%f', l.acquired_at / 1000.0, 'unixepoch')      AS acquired_at,
       strftime('%Y-%m-%d %H:%M:%f', l.lease_expires_at / 1000.0, 'unixepoch') AS expires_at
FROM partition_leases l
JOIN agents a ON a.agent_id = l.leader_agent_id AND a.incarnation = l.agent_incarnation
JOIN topics t ON t.name = l.topic AND NOT t.deleting
WHERE l.lease_expires_at > (julianday('now') - 2440587.5) * 86400000;

INSERT INTO metastore_migrations (version) VALUES (2);
