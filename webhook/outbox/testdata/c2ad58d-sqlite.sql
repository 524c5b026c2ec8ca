-- A database that release c2ad58d wrote. Its process was ended during an attempt.
-- a1 waits for a retry, with a2 and a3 behind it. b1 failed for good, and b2 was delivered.
-- c1 was being sent, with c2 behind it. d1, a3 and d2 were enqueued after that.
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE ucpsig_outbox_events (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    order_key BIGINT NOT NULL,
    receiver  TEXT NOT NULL,
    queued_at BIGINT NOT NULL,
    filed     BOOLEAN NOT NULL DEFAULT FALSE,
    delivery  TEXT NOT NULL
);
INSERT INTO ucpsig_outbox_events VALUES(1,6275958972658532401,'6694314992599368476_9096851960181337754',1798883228162,1,'{"format":1,"url":"https://127.0.0.1:18423/orders?key=k","event":{"format":1,"id":"a1","time":"2026-09-21T14:13:20Z","order_id":"a","body":"eyAiaWQiOiAiYSIsICJldmVudF9pZCI6ICJhMSIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9","queued":"2027-01-02T09:47:08.162564426Z","tenant":"shop"}}');
INSERT INTO ucpsig_outbox_events VALUES(3,2064977316187797512,'6694314992599368476_9096851960181337754',1798883228164,1,'{"format":1,"url":"https://127.0.0.1:18423/orders?key=k","event":{"format":1,"id":"c1","time":"2026-09-21T14:13:20Z","order_id":"c","body":"eyAiaWQiOiAiYyIsICJldmVudF9pZCI6ICJjMSIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9","queued":"2027-01-02T09:47:08.164657512Z","tenant":"shop"}}');
INSERT INTO ucpsig_outbox_events VALUES(4,6275958972658532401,'6694314992599368476_9096851960181337754',1798883228165,1,'{"format":1,"url":"https://127.0.0.1:18423/orders?key=k","event":{"format":1,"id":"a2","time":"2026-09-21T14:13:20Z","order_id":"a","body":"eyAiaWQiOiAiYSIsICJldmVudF9pZCI6ICJhMiIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9","queued":"2027-01-02T09:47:08.165598313Z","tenant":"shop"}}');
INSERT INTO ucpsig_outbox_events VALUES(6,2064977316187797512,'6694314992599368476_9096851960181337754',1798883228167,1,'{"format":1,"url":"https://127.0.0.1:18423/orders?key=k","event":{"format":1,"id":"c2","time":"2026-09-21T14:13:20Z","order_id":"c","body":"eyAiaWQiOiAiYyIsICJldmVudF9pZCI6ICJjMiIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9","queued":"2027-01-02T09:47:08.16748357Z","tenant":"shop"}}');
INSERT INTO ucpsig_outbox_events VALUES(7,5759504808748909534,'6694314992599368476_9096851960181337754',1798883232178,0,'{"format":1,"url":"https://127.0.0.1:18423/orders?key=k","event":{"format":1,"id":"d1","time":"2026-09-21T14:13:20Z","order_id":"d","body":"eyAiaWQiOiAiZCIsICJldmVudF9pZCI6ICJkMSIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9","queued":"2027-01-02T09:47:12.178022213Z","tenant":"shop"}}');
INSERT INTO ucpsig_outbox_events VALUES(8,6275958972658532401,'6694314992599368476_9096851960181337754',1798883232179,0,'{"format":1,"url":"https://127.0.0.1:18423/orders?key=k","event":{"format":1,"id":"a3","time":"2026-09-21T14:13:20Z","order_id":"a","body":"eyAiaWQiOiAiYSIsICJldmVudF9pZCI6ICJhMyIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9","queued":"2027-01-02T09:47:12.179765725Z","tenant":"shop"}}');
INSERT INTO ucpsig_outbox_events VALUES(9,5759504808748909534,'6694314992599368476_9096851960181337754',1798883232180,0,'{"format":1,"url":"https://127.0.0.1:18423/orders?key=k","event":{"format":1,"id":"d2","time":"2026-09-21T14:13:20Z","order_id":"d","body":"eyAiaWQiOiAiZCIsICJldmVudF9pZCI6ICJkMiIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9","queued":"2027-01-02T09:47:12.180851196Z","tenant":"shop"}}');
CREATE TABLE ucpsig_outbox_orders (
    order_key   INTEGER PRIMARY KEY,
    receiver    TEXT NOT NULL,
    due_at      BIGINT NOT NULL,
    holder      BIGINT,
    tried_event BIGINT NOT NULL,
    tried_at    BIGINT NOT NULL
);
INSERT INTO ucpsig_outbox_orders VALUES(2064977316187797512,'6694314992599368476_9096851960181337754',1798883248199,6802974947038763202,0,0);
INSERT INTO ucpsig_outbox_orders VALUES(6275958972658532401,'6694314992599368476_9096851960181337754',1798883232185,NULL,1,1798883228198);
CREATE TABLE ucpsig_outbox_failed (
    job       INTEGER PRIMARY KEY,
    args      TEXT NOT NULL,
    reason    TEXT NOT NULL,
    failed_at BIGINT NOT NULL
);
INSERT INTO ucpsig_outbox_failed VALUES(281474976710658,'{"format":1,"url":"https://127.0.0.1:18423/orders?key=k","event":{"format":1,"id":"b1","time":"2026-09-21T14:13:20Z","order_id":"b","body":"eyAiaWQiOiAiYiIsICJldmVudF9pZCI6ICJiMSIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9","queued":"2027-01-02T09:47:08.163685894Z","tenant":"shop"}}','webhook refused with status 410: ""',1798883228205);
CREATE TABLE river_leader (
    elected_at timestamp NOT NULL,
    expires_at timestamp NOT NULL,
    leader_id text NOT NULL,
    name text PRIMARY KEY NOT NULL DEFAULT 'default' CHECK (name = 'default'),
    CONSTRAINT name_length CHECK (length(name) > 0 AND length(name) < 128),
    CONSTRAINT leader_id_length CHECK (length(leader_id) > 0 AND length(leader_id) < 128)
);
CREATE TABLE river_migration (
    line text NOT NULL,
    version integer NOT NULL,
    created_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
    CONSTRAINT line_length CHECK (length(line) > 0 AND length(line) < 128),
    CONSTRAINT version_gte_1 CHECK (version >= 1),
    PRIMARY KEY (line, version)
);
INSERT INTO river_migration VALUES('main',1,'2027-01-02 09:47:08');
INSERT INTO river_migration VALUES('main',2,'2027-01-02 09:47:08');
INSERT INTO river_migration VALUES('main',3,'2027-01-02 09:47:08');
INSERT INTO river_migration VALUES('main',4,'2027-01-02 09:47:08');
INSERT INTO river_migration VALUES('main',5,'2027-01-02 09:47:08');
INSERT INTO river_migration VALUES('main',6,'2027-01-02 09:47:08');
INSERT INTO river_migration VALUES('main',7,'2027-01-02 09:47:08');
INSERT INTO river_migration VALUES('main',8,'2027-01-02 09:47:08');
CREATE TABLE river_notification (
    id integer PRIMARY KEY AUTOINCREMENT,
    created_at timestamp NOT NULL DEFAULT (datetime('now', 'subsec')),
    payload text NOT NULL,
    topic text NOT NULL,
    CONSTRAINT topic_length CHECK (length(topic) > 0 AND length(topic) < 128)
);
INSERT INTO river_notification VALUES(1,'2027-01-02 09:47:08.175','{"queue": "ucpsig_orders"}','river_insert');
CREATE TABLE river_queue (
    name text PRIMARY KEY NOT NULL,
    created_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
    metadata blob NOT NULL DEFAULT (jsonb('{}')),
    paused_at timestamp,
    updated_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP
);
INSERT INTO river_queue VALUES('ucpsig_orders','2027-01-02 09:47:08.170',X'0c',NULL,'2027-01-02 09:47:08.170');
CREATE TABLE river_job (
    id integer PRIMARY KEY AUTOINCREMENT,
    args blob NOT NULL DEFAULT (jsonb('{}')),
    attempt integer NOT NULL DEFAULT 0,
    attempted_at timestamp,
    attempted_by blob, -- json
    created_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
    errors blob, -- json
    finalized_at timestamp,
    kind text NOT NULL,
    max_attempts integer NOT NULL DEFAULT 25,
    metadata blob NOT NULL DEFAULT (jsonb('{}')),
    priority integer NOT NULL DEFAULT 1,
    queue text NOT NULL DEFAULT 'default',
    state text NOT NULL DEFAULT 'available',
    scheduled_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
    tags blob NOT NULL DEFAULT (jsonb('[]')),
    unique_key blob,
    unique_states integer,
    CONSTRAINT finalized_or_finalized_at_null CHECK (
        (finalized_at IS NULL AND state NOT IN ('cancelled', 'completed', 'discarded')) OR
        (finalized_at IS NOT NULL AND state IN ('cancelled', 'completed', 'discarded'))
    ),
    CONSTRAINT priority_in_range CHECK (priority >= 1 AND priority <= 4),
    CONSTRAINT queue_length CHECK (length(queue) > 0 AND length(queue) < 128),
    CONSTRAINT kind_length CHECK (length(kind) > 0 AND length(kind) < 128),
    CONSTRAINT state_valid CHECK (state IN ('available', 'cancelled', 'completed', 'discarded', 'pending', 'retryable', 'running', 'scheduled'))
);
INSERT INTO river_job VALUES(1,X'cc4d576f72646572c71332303634393737333136313837373937353132877265636569766572c727363639343331343939323539393336383437365f39303936383531393630313831333337373534',1,'2027-01-02 09:47:08.195',X'cb1fc71d766d5f323032375f30315f30325430395f34375f30385f313730323136','2027-01-02 09:47:08.174',NULL,NULL,'ucpsig_order',1,X'0c',1,'ucpsig_orders','running','2027-01-02 09:47:08.174',X'0b',NULL,NULL);
INSERT INTO river_job VALUES(2,X'cc4d576f72646572c71333323539333131333933373931373038383634877265636569766572c727363639343331343939323539393336383437365f39303936383531393630313831333337373534',1,'2027-01-02 09:47:08.195',X'cb1fc71d766d5f323032375f30315f30325430395f34375f30385f313730323136','2027-01-02 09:47:08.174',NULL,'2027-01-02 09:47:08.206','ucpsig_order',1,X'0c',1,'ucpsig_orders','completed','2027-01-02 09:47:08.174',X'0b',NULL,NULL);
INSERT INTO river_job VALUES(3,X'cc4d576f72646572c71336323735393538393732363538353332343031877265636569766572c727363639343331343939323539393336383437365f39303936383531393630313831333337373534',1,'2027-01-02 09:47:08.195',X'cb1fc71d766d5f323032375f30315f30325430395f34375f30385f313730323136','2027-01-02 09:47:08.174',NULL,'2027-01-02 09:47:08.203','ucpsig_order',1,X'0c',1,'ucpsig_orders','completed','2027-01-02 09:47:08.174',X'0b',NULL,NULL);
INSERT INTO river_job VALUES(4,X'cc4d576f72646572c71333323539333131333933373931373038383634877265636569766572c727363639343331343939323539393336383437365f39303936383531393630313831333337373534',1,'2027-01-02 09:47:08.220',X'cb1fc71d766d5f323032375f30315f30325430395f34375f30385f313730323136','2027-01-02 09:47:08.209',NULL,'2027-01-02 09:47:08.227','ucpsig_order',1,X'0c',1,'ucpsig_orders','completed','2027-01-02 09:47:08.209',X'0b',NULL,NULL);
INSERT INTO river_job VALUES(5,X'cc4d576f72646572c71336323735393538393732363538353332343031877265636569766572c727363639343331343939323539393336383437365f39303936383531393630313831333337373534',1,'2027-01-02 09:47:09.256',X'cb1fc71d766d5f323032375f30315f30325430395f34375f30385f313730323136','2027-01-02 09:47:09.237',NULL,'2027-01-02 09:47:09.260','ucpsig_order',1,X'0c',1,'ucpsig_orders','completed','2027-01-02 09:47:09.237',X'0b',NULL,NULL);
INSERT INTO river_job VALUES(6,X'cc4d576f72646572c71336323735393538393732363538353332343031877265636569766572c727363639343331343939323539393336383437365f39303936383531393630313831333337373534',1,'2027-01-02 09:47:10.282',X'cb1fc71d766d5f323032375f30315f30325430395f34375f30385f313730323136','2027-01-02 09:47:10.276',NULL,'2027-01-02 09:47:10.286','ucpsig_order',1,X'0c',1,'ucpsig_orders','completed','2027-01-02 09:47:10.276',X'0b',NULL,NULL);
INSERT INTO river_job VALUES(7,X'cc4d576f72646572c71336323735393538393732363538353332343031877265636569766572c727363639343331343939323539393336383437365f39303936383531393630313831333337373534',1,'2027-01-02 09:47:11.318',X'cb1fc71d766d5f323032375f30315f30325430395f34375f30385f313730323136','2027-01-02 09:47:11.295',NULL,'2027-01-02 09:47:11.322','ucpsig_order',1,X'0c',1,'ucpsig_orders','completed','2027-01-02 09:47:11.295',X'0b',NULL,NULL);
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('river_job',7);
INSERT INTO sqlite_sequence VALUES('ucpsig_outbox_events',9);
INSERT INTO sqlite_sequence VALUES('river_notification',1);
CREATE INDEX ucpsig_outbox_events_order ON ucpsig_outbox_events (order_key, id);
CREATE INDEX ucpsig_outbox_events_new ON ucpsig_outbox_events (receiver, id) WHERE NOT filed;
CREATE INDEX ucpsig_outbox_orders_due ON ucpsig_outbox_orders (receiver, due_at);
CREATE INDEX ucpsig_outbox_orders_offered ON ucpsig_outbox_orders (due_at) WHERE holder = 0;
CREATE INDEX river_notification_created_at_idx ON river_notification (created_at);
CREATE INDEX river_notification_topic_id_idx ON river_notification (topic, id);
CREATE INDEX river_job_kind ON river_job (kind);
CREATE INDEX river_job_state_and_finalized_at_index ON river_job (state, finalized_at) WHERE finalized_at IS NOT NULL;
CREATE INDEX river_job_prioritized_fetching_index ON river_job (state, queue, priority, scheduled_at, id);
CREATE UNIQUE INDEX river_job_unique_idx ON river_job (unique_key)
    WHERE unique_key IS NOT NULL
        AND unique_states IS NOT NULL
        AND CASE state
            WHEN 'available' THEN unique_states & (1 << 0)
            WHEN 'cancelled' THEN unique_states & (1 << 1)
            WHEN 'completed' THEN unique_states & (1 << 2)
            WHEN 'discarded' THEN unique_states & (1 << 3)
            WHEN 'pending'   THEN unique_states & (1 << 4)
            WHEN 'retryable' THEN unique_states & (1 << 5)
            WHEN 'running'   THEN unique_states & (1 << 6)
            WHEN 'scheduled' THEN unique_states & (1 << 7)
            ELSE 0
        END >= 1;
COMMIT;
