CREATE TABLE idem_handlers (
    id             integer PRIMARY KEY,
    name           text    NOT NULL,
    strategy       text    NOT NULL,
    stream         text    NOT NULL,
    retention_secs bigint,
    calls_out      integer NOT NULL,
    crate_name     text    NOT NULL,
    function_name  text    NOT NULL,
    message_type   text    NOT NULL,
    key_paths      text    NOT NULL
);

-- By default a fifth of the rows would be dead before pruning's space was used again.
CREATE TABLE idem_claims (
    digest      uuid    PRIMARY KEY,
    handler     integer NOT NULL,
    claimed_at  integer NOT NULL,
    fingerprint bigint
) WITH (autovacuum_vacuum_scale_factor = 0.02);

CREATE TABLE idem_versions (
    entity        uuid   PRIMARY KEY,
    stream        bigint NOT NULL,
    scope         bigint NOT NULL,
    claim         uuid   NOT NULL,
    prior_claim   uuid,
    version       bytea  NOT NULL,
    prior_version bytea
) WITH (fillfactor = 80);

CREATE TABLE idem_attempts (
    claim      uuid    NOT NULL,
    run        uuid    NOT NULL,
    version    bytea   NOT NULL,
    handler    integer NOT NULL,
    label      text    NOT NULL,
    started_at bigint  NOT NULL,
    settled    integer NOT NULL,
    PRIMARY KEY (claim, run)
);

CREATE TABLE idem_dead_letters (
    id          uuid    PRIMARY KEY,
    consumer    text    NOT NULL,
    topic       text    NOT NULL,
    origin      text    NOT NULL,
    message_key bytea,
    headers     bytea   NOT NULL,
    body        bytea,
    error       text    NOT NULL,
    attempts    integer NOT NULL,
    parked_at   bigint  NOT NULL,
    retry_at    bigint
);

CREATE INDEX idem_dead_letters_retry_at ON idem_dead_letters (retry_at);

-- Seconds since 2025-01-01 UTC, which fit in four bytes until 2093.
CREATE FUNCTION idem_clock() RETURNS integer LANGUAGE sql STABLE AS $$
    SELECT floor(date_part('epoch', now()) - 1735689600)::integer
$$;

-- Runs if a handler's transaction is committed by anything but idem, and turns that into a rollback.
CREATE FUNCTION idem_fence() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_transaction_termination USING MESSAGE =
        'a COMMIT inside an #[idempotent] handler would part its claim from its effects; return Ok to commit';
END
$$;

-- Inserts claims in order and returns those that were new. The SET clause gives the caller its own
-- lock_timeout back.
CREATE FUNCTION idem_claim(digests uuid[], handlers integer[], fingerprints bigint[], wait_ms text)
RETURNS uuid[] LANGUAGE plpgsql SET lock_timeout = 0 SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    won uuid[];
BEGIN
    wait_ms := set_config('lock_timeout', wait_ms, true);
    WITH inserted AS (
        INSERT INTO idem_claims SELECT unnest(digests), unnest(handlers), idem_clock(), unnest(fingerprints)
        ON CONFLICT DO NOTHING
        RETURNING digest
    )
    SELECT coalesce(array_agg(digest), '{}') INTO won FROM inserted;
    RETURN won;
END
$$;

-- Locks entities in order, raises each version that is lower, and returns what each held before.
CREATE FUNCTION idem_advance(
    entities uuid[], streams bigint[], scopes bigint[], versions text[], claims uuid[], wait_ms text
) RETURNS TABLE (locked uuid, held_version bytea, held_claim uuid)
LANGUAGE plpgsql SET lock_timeout = 0 SET plan_cache_mode = force_generic_plan AS $$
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

-- The two guards for one message, which cost the server less without arrays.
CREATE FUNCTION idem_claim_one(digest uuid, handler integer, fingerprint bigint, wait_ms text)
RETURNS boolean LANGUAGE plpgsql SET lock_timeout = 0 AS $$
BEGIN
    wait_ms := set_config('lock_timeout', wait_ms, true);
    INSERT INTO idem_claims VALUES (digest, handler, idem_clock(), fingerprint) ON CONFLICT DO NOTHING;
    RETURN FOUND;
END
$$;

-- Returns the prior claim's 16 bytes followed by the prior version, or NULL for a new entity.
CREATE FUNCTION idem_advance_one(uuid, bigint, bigint, bytea, uuid, wait_ms text, OUT prior bytea)
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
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
$$;

CREATE TABLE idem_schema (version integer PRIMARY KEY);

INSERT INTO idem_schema VALUES (1);
