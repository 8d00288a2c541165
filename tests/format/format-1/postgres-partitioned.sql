
CREATE TYPE public.idem_stage AS ENUM (
    'attached',
    'open',
    'closing',
    'sealed',
    'carried',
    'detaching',
    'detached'
);

CREATE FUNCTION public.idem_advance(entities uuid[], streams bigint[], scopes bigint[], versions text[], claims uuid[], wait_ms text) RETURNS TABLE(locked uuid, held_version bytea, held_claim uuid)
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    wait_ms := set_config('lock_timeout', wait_ms, true);
    RETURN QUERY
    INSERT INTO idem_versions AS held (entity, stream, scope, version, claim)
    SELECT unnest(entities), unnest(streams), unnest(scopes), decode(unnest(versions), 'hex'), unnest(claims)
    ON CONFLICT (entity) DO UPDATE SET
        prior_version = held.version,
        prior_claim = held.claim,
        claim = CASE WHEN excluded.version > held.version THEN excluded.claim ELSE held.claim END,
        version = greatest(excluded.version, held.version)
    RETURNING entity, prior_version, prior_claim;
END
$$;

CREATE FUNCTION public.idem_advance_one(uuid, bigint, bigint, bytea, uuid, wait_ms text, OUT prior bytea) RETURNS bytea
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    AS $_$
BEGIN
    wait_ms := set_config('lock_timeout', wait_ms, true);
    INSERT INTO idem_versions AS held (entity, stream, scope, version, claim) VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (entity) DO UPDATE SET
        prior_version = held.version,
        prior_claim = held.claim,
        claim = CASE WHEN excluded.version > held.version THEN excluded.claim ELSE held.claim END,
        version = greatest(excluded.version, held.version)
    RETURNING uuid_send(prior_claim) || prior_version INTO prior;
END
$_$;

CREATE FUNCTION public.idem_attach(number integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    child text;
    owner regrole;
BEGIN
    SELECT format('%s.idem_claims_%s', relnamespace::regnamespace, number), relowner INTO child, owner
    FROM pg_class WHERE oid = 'idem_claims'::regclass;
    EXECUTE format('CREATE TABLE %s (LIKE idem_claims, PRIMARY KEY (digest))', child);
    EXECUTE format('ALTER TABLE %s OWNER TO %s', child, owner);
    EXECUTE format('ALTER TABLE idem_claims ATTACH PARTITION %s FOR VALUES IN (%s)', child, number);
END
$$;

CREATE FUNCTION public.idem_claim(digests uuid[], handlers integer[], fingerprints bigint[], wait_ms text) RETURNS uuid[]
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    targets integer[];
    target integer;
    held uuid[];
    won uuid[];
    won_before uuid[];
BEGIN
    wait_ms := set_config('lock_timeout', wait_ms, true);
    targets := ARRAY(SELECT part FROM idem_partitions WHERE stage IN ('open', 'closing') ORDER BY part);
    held := ARRAY(SELECT digest FROM idem_claims WHERE digest = ANY (digests) AND part < targets[1]);
    FOREACH target IN ARRAY targets LOOP
        won_before := won;
        WITH inserted AS (
            INSERT INTO idem_claims
            SELECT digest, handler, idem_clock(), fingerprint, target
            FROM (SELECT unnest(digests), unnest(handlers), unnest(fingerprints)) AS wanted (digest, handler, fingerprint)
            WHERE CASE WHEN won_before IS NULL THEN digest <> ALL (held) ELSE digest = ANY (won_before) END
            ON CONFLICT DO NOTHING
            RETURNING digest
        )
        SELECT coalesce(array_agg(digest), '{}') INTO won FROM inserted;
    END LOOP;
    -- Half a claim must not commit with a batch: its fingerprint is not the winner's.
    IF cardinality(won_before) > cardinality(won) THEN
        DELETE FROM idem_claims WHERE digest = ANY (won_before) AND digest <> ALL (won) AND part = targets[1];
    END IF;
    RETURN won;
END
$$;

CREATE FUNCTION public.idem_claim_one(digest uuid, handler integer, fingerprint bigint, wait_ms text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN cardinality(idem_claim(ARRAY[digest], ARRAY[handler], ARRAY[fingerprint], wait_ms)) = 1;
END
$$;

CREATE FUNCTION public.idem_clock() RETURNS integer
    LANGUAGE sql STABLE
    AS $$
    SELECT floor(date_part('epoch', now()) - 1735689600)::integer
$$;

CREATE FUNCTION public.idem_fence() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE invalid_transaction_termination USING MESSAGE =
        'a COMMIT inside an #[idempotent] handler would part its claim from its effects; return Ok to commit';
END
$$;

CREATE TABLE public.idem_attempts (
    claim uuid NOT NULL,
    run uuid NOT NULL,
    version bytea NOT NULL,
    handler integer NOT NULL,
    label text NOT NULL,
    started_at bigint NOT NULL,
    settled integer NOT NULL
);

CREATE TABLE public.idem_claims (
    digest uuid NOT NULL,
    handler integer NOT NULL,
    claimed_at integer NOT NULL,
    fingerprint bigint,
    part integer DEFAULT 0 NOT NULL
)
PARTITION BY LIST (part);

CREATE TABLE public.idem_claims_0 (
    digest uuid NOT NULL,
    handler integer NOT NULL,
    claimed_at integer NOT NULL,
    fingerprint bigint,
    part integer DEFAULT 0 NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02');

CREATE TABLE public.idem_claims_1 (
    digest uuid NOT NULL,
    handler integer NOT NULL,
    claimed_at integer NOT NULL,
    fingerprint bigint,
    part integer DEFAULT NULL NOT NULL
);

CREATE TABLE public.idem_dead_letters (
    id uuid NOT NULL,
    consumer text NOT NULL,
    topic text NOT NULL,
    origin text NOT NULL,
    message_key bytea,
    headers bytea NOT NULL,
    body bytea,
    error text NOT NULL,
    attempts integer NOT NULL,
    parked_at bigint NOT NULL,
    retry_at bigint
);

CREATE TABLE public.idem_handlers (
    id integer NOT NULL,
    name text NOT NULL,
    strategy text NOT NULL,
    stream text NOT NULL,
    retention_secs bigint,
    calls_out integer NOT NULL,
    crate_name text NOT NULL,
    function_name text NOT NULL,
    message_type text NOT NULL,
    key_paths text NOT NULL
);

CREATE TABLE public.idem_partitions (
    part integer NOT NULL,
    stage public.idem_stage DEFAULT 'attached'::public.idem_stage NOT NULL,
    staged_at integer DEFAULT public.idem_clock() NOT NULL,
    awaited text[],
    awaited_stage public.idem_stage
);

CREATE TABLE public.idem_schema (
    version integer NOT NULL
);

CREATE TABLE public.idem_versions (
    entity uuid NOT NULL,
    stream bigint NOT NULL,
    scope bigint NOT NULL,
    claim uuid NOT NULL,
    prior_claim uuid,
    version bytea NOT NULL,
    prior_version bytea
)
WITH (fillfactor='80');

ALTER TABLE ONLY public.idem_claims ATTACH PARTITION public.idem_claims_0 FOR VALUES IN (0);

ALTER TABLE ONLY public.idem_claims ATTACH PARTITION public.idem_claims_1 FOR VALUES IN (1);

INSERT INTO public.idem_attempts VALUES ('201b9abb-add5-30c1-1ba2-fcca33fb3cd0', 'aeb2b363-2dfd-4633-8893-c71ec6a8b9fb', '\x', -655263070, 'key "billing" "evt_unresolved"', 1767225600000, 0);

INSERT INTO public.idem_claims_1 VALUES ('6eff8d89-1ae9-dc20-60b2-1a2c2465f65d', -655263070, 63214623, -2404479399481858845, 1);
INSERT INTO public.idem_claims_1 VALUES ('2d50c44d-bef5-d703-f2b4-78d9a584619a', -655263070, 63214623, -2404614256086227359, 1);
INSERT INTO public.idem_claims_1 VALUES ('c2c814c0-1f2c-7a4f-9677-df2de14080c3', -655263070, 63214623, -2404377347361864153, 1);
INSERT INTO public.idem_claims_1 VALUES ('bfe2882a-aa81-7995-48a6-7ef830af8639', -655263070, 63214623, -2404479399481858845, 1);
INSERT INTO public.idem_claims_1 VALUES ('a1406132-ecea-0c59-ea9c-da598f3dc831', -655263070, 63214623, -2404550679145609389, 1);

INSERT INTO public.idem_dead_letters VALUES ('01a2d70c-1949-74b4-b21f-77e8aa6fd318', 'format', 'charges', '0@9', '\x6b', '\x000000000000000563655f696400000000000000056576745f39', '\xff006e6f74206a736f6e', 'the body is not JSON', 1, 1798904224074, NULL);

INSERT INTO public.idem_handlers VALUES (-655263070, 'format.charge', 'dedup_table', 'format.charge', 3024000, 1, 'format', 'charge', 'Message', 'source, id');
INSERT INTO public.idem_handlers VALUES (1129570420, 'format.project', 'versioned', 'format.orders', 3024000, 1, 'format', 'project', 'Message', 'id');

INSERT INTO public.idem_partitions VALUES (1, 'open', 63214623, NULL, NULL);

INSERT INTO public.idem_schema VALUES (1);

INSERT INTO public.idem_versions VALUES ('b8cf5b12-0efa-cc31-4a31-09a85229cfe9', -2753936748676896830, -5386169274888301238, '392bd4d4-2b98-ff58-cefc-9ce689432e44', NULL, '\x808101', NULL);
INSERT INTO public.idem_versions VALUES ('0efbf351-7dc8-0292-821b-a3b6ca48ea5b', -2753936748676896830, -5386169274888301238, '4dbaa931-6f84-af11-62e4-e4e63f6bbc2d', NULL, '\x7efe820100', NULL);
INSERT INTO public.idem_versions VALUES ('03ff3077-2119-c045-df6d-6a48a605e560', -2753936748676896830, -5386169274888301238, '45fe86eb-4eaf-e34c-c348-acc209bc0fa7', NULL, '\x777fffffffffffffff88ffffffffffffffff', NULL);
INSERT INTO public.idem_versions VALUES ('b1a873ff-0c58-2351-3507-a1b1589c6f06', -2753936748676896830, 3919402012011710887, '1e7ef80b-05c0-3b38-8e8a-2085f53d19c1', NULL, '\x808101', NULL);
INSERT INTO public.idem_versions VALUES ('1fbd6429-7420-1ff1-bb3e-e32eab0181b9', -2753936748676896830, 999656211283664608, 'a4969804-eba7-5c50-e2a4-874d953867b5', NULL, '\x810780', NULL);

ALTER TABLE ONLY public.idem_attempts
    ADD CONSTRAINT idem_attempts_pkey PRIMARY KEY (claim, run);

ALTER TABLE ONLY public.idem_claims_1
    ADD CONSTRAINT idem_claims_1_pkey PRIMARY KEY (digest);

ALTER TABLE ONLY public.idem_claims_0
    ADD CONSTRAINT idem_claims_pkey PRIMARY KEY (digest);

ALTER TABLE ONLY public.idem_dead_letters
    ADD CONSTRAINT idem_dead_letters_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.idem_handlers
    ADD CONSTRAINT idem_handlers_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.idem_partitions
    ADD CONSTRAINT idem_partitions_pkey PRIMARY KEY (part);

ALTER TABLE ONLY public.idem_schema
    ADD CONSTRAINT idem_schema_pkey PRIMARY KEY (version);

ALTER TABLE ONLY public.idem_versions
    ADD CONSTRAINT idem_versions_pkey PRIMARY KEY (entity);

CREATE INDEX idem_dead_letters_retry_at ON public.idem_dead_letters USING btree (retry_at);

