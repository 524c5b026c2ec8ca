-- A database that release 48a6c15 wrote. Its process was ended during an attempt.
-- a1 waits for a retry, with a2 and a3 behind it. b1 failed for good, and b2 was delivered.
-- c1 was being sent, with c2 behind it. d1 and d2 were enqueued after Run had ended.
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE TYPE public.river_job_state AS ENUM (
    'available',
    'cancelled',
    'completed',
    'discarded',
    'pending',
    'retryable',
    'running',
    'scheduled'
);
CREATE FUNCTION public.river_job_state_in_bitmask(bitmask bit, state public.river_job_state) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT CASE state
        WHEN 'available' THEN get_bit(bitmask, 7)
        WHEN 'cancelled' THEN get_bit(bitmask, 6)
        WHEN 'completed' THEN get_bit(bitmask, 5)
        WHEN 'discarded' THEN get_bit(bitmask, 4)
        WHEN 'pending'   THEN get_bit(bitmask, 3)
        WHEN 'retryable' THEN get_bit(bitmask, 2)
        WHEN 'running'   THEN get_bit(bitmask, 1)
        WHEN 'scheduled' THEN get_bit(bitmask, 0)
        ELSE 0
    END = 1;
$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.river_job (
    id bigint NOT NULL,
    state public.river_job_state DEFAULT 'available'::public.river_job_state NOT NULL,
    attempt smallint DEFAULT 0 NOT NULL,
    max_attempts smallint DEFAULT 25 NOT NULL,
    attempted_at timestamp with time zone,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    finalized_at timestamp with time zone,
    scheduled_at timestamp with time zone DEFAULT now() NOT NULL,
    priority smallint DEFAULT 1 NOT NULL,
    args jsonb NOT NULL,
    attempted_by text[],
    errors jsonb[],
    kind text NOT NULL,
    metadata jsonb DEFAULT '{}'::jsonb NOT NULL,
    queue text DEFAULT 'default'::text NOT NULL,
    tags character varying(255)[] DEFAULT '{}'::character varying[] NOT NULL,
    unique_key bytea,
    unique_states bit(8),
    CONSTRAINT finalized_or_finalized_at_null CHECK ((((finalized_at IS NULL) AND (state <> ALL (ARRAY['cancelled'::public.river_job_state, 'completed'::public.river_job_state, 'discarded'::public.river_job_state]))) OR ((finalized_at IS NOT NULL) AND (state = ANY (ARRAY['cancelled'::public.river_job_state, 'completed'::public.river_job_state, 'discarded'::public.river_job_state]))))),
    CONSTRAINT kind_length CHECK (((char_length(kind) > 0) AND (char_length(kind) < 128))),
    CONSTRAINT max_attempts_is_positive CHECK ((max_attempts > 0)),
    CONSTRAINT priority_in_range CHECK (((priority >= 1) AND (priority <= 4))),
    CONSTRAINT queue_length CHECK (((char_length(queue) > 0) AND (char_length(queue) < 128)))
);
CREATE SEQUENCE public.river_job_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.river_job_id_seq OWNED BY public.river_job.id;
CREATE UNLOGGED TABLE public.river_leader (
    elected_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    leader_id text NOT NULL,
    name text DEFAULT 'default'::text NOT NULL,
    CONSTRAINT leader_id_length CHECK (((char_length(leader_id) > 0) AND (char_length(leader_id) < 128))),
    CONSTRAINT name_length CHECK ((name = 'default'::text))
);
CREATE TABLE public.river_migration (
    line text NOT NULL,
    version bigint NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT line_length CHECK (((char_length(line) > 0) AND (char_length(line) < 128))),
    CONSTRAINT version_gte_1 CHECK ((version >= 1))
);
CREATE TABLE public.river_notification (
    id bigint NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    payload text NOT NULL,
    topic text NOT NULL,
    CONSTRAINT topic_length CHECK (((length(topic) > 0) AND (length(topic) < 128)))
);
CREATE SEQUENCE public.river_notification_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.river_notification_id_seq OWNED BY public.river_notification.id;
CREATE TABLE public.river_queue (
    name text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    metadata jsonb DEFAULT '{}'::jsonb NOT NULL,
    paused_at timestamp with time zone,
    updated_at timestamp with time zone DEFAULT CURRENT_TIMESTAMP NOT NULL
);
CREATE TABLE public.ucpsig_outbox (
    job bigint NOT NULL,
    queue text NOT NULL,
    order_key bigint NOT NULL,
    queued_at bigint NOT NULL,
    checked integer DEFAULT 0 NOT NULL
);
CREATE TABLE public.ucpsig_outbox_failed (
    job bigint NOT NULL,
    args text NOT NULL,
    reason text NOT NULL,
    failed_at bigint NOT NULL
);
ALTER TABLE ONLY public.river_job ALTER COLUMN id SET DEFAULT nextval('public.river_job_id_seq'::regclass);
ALTER TABLE ONLY public.river_notification ALTER COLUMN id SET DEFAULT nextval('public.river_notification_id_seq'::regclass);
INSERT INTO public.river_job VALUES (4, 'pending', 0, 25, NULL, '2026-12-29 03:56:59.586772+00', NULL, '2026-12-29 03:56:59.586772+00', 1, '{"url": "https://127.0.0.1:18423/orders?key=k", "event": {"id": "a2", "body": "eyAiaWQiOiAiYSIsICJldmVudF9pZCI6ICJhMiIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9", "time": "2026-09-21T14:13:20Z", "format": 1, "queued": "2026-12-29T03:56:59.58639098Z", "tenant": "shop", "order_id": "a"}, "format": 1}', NULL, NULL, 'ucpsig_event', '{}', 'ucpsig_outbox_6694314992599368476_9096851960181337754', '{}', NULL, NULL);
INSERT INTO public.river_job VALUES (6, 'pending', 0, 25, NULL, '2026-12-29 03:56:59.590645+00', NULL, '2026-12-29 03:56:59.590645+00', 1, '{"url": "https://127.0.0.1:18423/orders?key=k", "event": {"id": "c2", "body": "eyAiaWQiOiAiYyIsICJldmVudF9pZCI6ICJjMiIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9", "time": "2026-09-21T14:13:20Z", "format": 1, "queued": "2026-12-29T03:56:59.590356267Z", "tenant": "shop", "order_id": "c"}, "format": 1}', NULL, NULL, 'ucpsig_event', '{}', 'ucpsig_outbox_6694314992599368476_9096851960181337754', '{}', NULL, NULL);
INSERT INTO public.river_job VALUES (1, 'available', 0, 25, '2026-12-29 03:57:01.344692+00', '2026-12-29 03:56:59.57793+00', NULL, '2026-12-29 03:57:01.848827+00', 1, '{"url": "https://127.0.0.1:18423/orders?key=k", "event": {"id": "a1", "body": "eyAiaWQiOiAiYSIsICJldmVudF9pZCI6ICJhMSIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9", "time": "2026-09-21T14:13:20Z", "format": 1, "queued": "2026-12-29T03:56:59.576722488Z", "tenant": "shop", "order_id": "a"}, "format": 1}', '{vm_2026_12_29T03_56_59_592195,vm_2026_12_29T03_56_59_592195,vm_2026_12_29T03_56_59_592195}', NULL, 'ucpsig_event', '{"began": "2026-12-29T03:56:59.610489968Z", "snoozes": 3}', 'ucpsig_outbox_6694314992599368476_9096851960181337754', '{}', NULL, NULL);
INSERT INTO public.river_job VALUES (3, 'running', 1, 25, '2026-12-29 03:57:01.756747+00', '2026-12-29 03:56:59.584741+00', NULL, '2026-12-29 03:56:59.602738+00', 1, '{"url": "https://127.0.0.1:18423/orders?key=k", "event": {"id": "c1", "body": "eyAiaWQiOiAiYyIsICJldmVudF9pZCI6ICJjMSIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9", "time": "2026-09-21T14:13:20Z", "format": 1, "queued": "2026-12-29T03:56:59.5843547Z", "tenant": "shop", "order_id": "c"}, "format": 1}', '{vm_2026_12_29T03_56_59_592195}', NULL, 'ucpsig_event', '{}', 'ucpsig_outbox_6694314992599368476_9096851960181337754', '{}', NULL, NULL);
INSERT INTO public.river_job VALUES (7, 'pending', 0, 25, NULL, '2026-12-29 03:57:04.535958+00', NULL, '2026-12-29 03:57:04.535958+00', 1, '{"url": "https://127.0.0.1:18423/orders?key=k", "event": {"id": "d1", "body": "eyAiaWQiOiAiZCIsICJldmVudF9pZCI6ICJkMSIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9", "time": "2026-09-21T14:13:20Z", "format": 1, "queued": "2026-12-29T03:57:04.534896098Z", "tenant": "shop", "order_id": "d"}, "format": 1}', NULL, NULL, 'ucpsig_event', '{}', 'ucpsig_outbox_6694314992599368476_9096851960181337754', '{}', NULL, NULL);
INSERT INTO public.river_job VALUES (8, 'pending', 0, 25, NULL, '2026-12-29 03:57:04.543136+00', NULL, '2026-12-29 03:57:04.543136+00', 1, '{"url": "https://127.0.0.1:18423/orders?key=k", "event": {"id": "a3", "body": "eyAiaWQiOiAiYSIsICJldmVudF9pZCI6ICJhMyIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9", "time": "2026-09-21T14:13:20Z", "format": 1, "queued": "2026-12-29T03:57:04.540511057Z", "tenant": "shop", "order_id": "a"}, "format": 1}', NULL, NULL, 'ucpsig_event', '{}', 'ucpsig_outbox_6694314992599368476_9096851960181337754', '{}', NULL, NULL);
INSERT INTO public.river_job VALUES (9, 'pending', 0, 25, NULL, '2026-12-29 03:57:04.547083+00', NULL, '2026-12-29 03:57:04.547083+00', 1, '{"url": "https://127.0.0.1:18423/orders?key=k", "event": {"id": "d2", "body": "eyAiaWQiOiAiZCIsICJldmVudF9pZCI6ICJkMiIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9", "time": "2026-09-21T14:13:20Z", "format": 1, "queued": "2026-12-29T03:57:04.546699872Z", "tenant": "shop", "order_id": "d"}, "format": 1}', NULL, NULL, 'ucpsig_event', '{}', 'ucpsig_outbox_6694314992599368476_9096851960181337754', '{}', NULL, NULL);
INSERT INTO public.river_migration VALUES ('main', 1, '2026-12-29 03:56:59.481629+00');
INSERT INTO public.river_migration VALUES ('main', 2, '2026-12-29 03:56:59.486161+00');
INSERT INTO public.river_migration VALUES ('main', 3, '2026-12-29 03:56:59.511641+00');
INSERT INTO public.river_migration VALUES ('main', 4, '2026-12-29 03:56:59.516812+00');
INSERT INTO public.river_migration VALUES ('main', 5, '2026-12-29 03:56:59.529752+00');
INSERT INTO public.river_migration VALUES ('main', 6, '2026-12-29 03:56:59.550941+00');
INSERT INTO public.river_migration VALUES ('main', 7, '2026-12-29 03:56:59.557796+00');
INSERT INTO public.river_migration VALUES ('main', 8, '2026-12-29 03:56:59.567851+00');
INSERT INTO public.river_queue VALUES ('ucpsig_outbox', '2026-12-29 03:56:59.597813+00', '{}', NULL, '2026-12-29 03:56:59.597813+00');
INSERT INTO public.river_queue VALUES ('ucpsig_outbox_6694314992599368476_9096851960181337754', '2026-12-29 03:56:59.606663+00', '{}', NULL, '2026-12-29 03:56:59.606663+00');
INSERT INTO public.ucpsig_outbox VALUES (1, 'ucpsig_outbox_6694314992599368476_9096851960181337754', 6275958972658532401, 1798516619581, 1);
INSERT INTO public.ucpsig_outbox VALUES (3, 'ucpsig_outbox_6694314992599368476_9096851960181337754', 2064977316187797512, 1798516619585, 1);
INSERT INTO public.ucpsig_outbox VALUES (4, 'ucpsig_outbox_6694314992599368476_9096851960181337754', 6275958972658532401, 1798516619587, 1);
INSERT INTO public.ucpsig_outbox VALUES (6, 'ucpsig_outbox_6694314992599368476_9096851960181337754', 2064977316187797512, 1798516619591, 1);
INSERT INTO public.ucpsig_outbox VALUES (7, 'ucpsig_outbox_6694314992599368476_9096851960181337754', 5759504808748909534, 1798516624539, 0);
INSERT INTO public.ucpsig_outbox VALUES (8, 'ucpsig_outbox_6694314992599368476_9096851960181337754', 6275958972658532401, 1798516624544, 0);
INSERT INTO public.ucpsig_outbox VALUES (9, 'ucpsig_outbox_6694314992599368476_9096851960181337754', 5759504808748909534, 1798516624548, 0);
INSERT INTO public.ucpsig_outbox_failed VALUES (2, '{"url": "https://127.0.0.1:18423/orders?key=k", "event": {"id": "b1", "body": "eyAiaWQiOiAiYiIsICJldmVudF9pZCI6ICJiMSIsICJuIjogMS4wLCAidGV4dCI6ICL/IiB9", "time": "2026-09-21T14:13:20Z", "format": 1, "queued": "2026-12-29T03:56:59.582352977Z", "tenant": "shop", "order_id": "b"}, "format": 1}', 'webhook refused with status 410: ""', 1798516619621);
SELECT pg_catalog.setval('public.river_job_id_seq', 9, true);
SELECT pg_catalog.setval('public.river_notification_id_seq', 1, false);
ALTER TABLE ONLY public.river_job
    ADD CONSTRAINT river_job_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.river_leader
    ADD CONSTRAINT river_leader_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.river_migration
    ADD CONSTRAINT river_migration_pkey1 PRIMARY KEY (line, version);
ALTER TABLE ONLY public.river_notification
    ADD CONSTRAINT river_notification_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.river_queue
    ADD CONSTRAINT river_queue_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.ucpsig_outbox_failed
    ADD CONSTRAINT ucpsig_outbox_failed_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.ucpsig_outbox
    ADD CONSTRAINT ucpsig_outbox_pkey PRIMARY KEY (job);
CREATE INDEX river_job_args_index ON public.river_job USING gin (args);
CREATE INDEX river_job_kind ON public.river_job USING btree (kind);
CREATE INDEX river_job_metadata_index ON public.river_job USING gin (metadata);
CREATE INDEX river_job_prioritized_fetching_index ON public.river_job USING btree (state, queue, priority, scheduled_at, id);
CREATE INDEX river_job_state_and_finalized_at_index ON public.river_job USING btree (state, finalized_at) WHERE (finalized_at IS NOT NULL);
CREATE UNIQUE INDEX river_job_unique_idx ON public.river_job USING btree (unique_key) WHERE ((unique_key IS NOT NULL) AND (unique_states IS NOT NULL) AND public.river_job_state_in_bitmask(unique_states, state));
CREATE INDEX river_notification_created_at_idx ON public.river_notification USING btree (created_at);
CREATE INDEX river_notification_topic_id_idx ON public.river_notification USING btree (topic, id);
CREATE INDEX ucpsig_outbox_checked ON public.ucpsig_outbox USING btree (checked, queue, job);
CREATE INDEX ucpsig_outbox_order ON public.ucpsig_outbox USING btree (order_key, job);
