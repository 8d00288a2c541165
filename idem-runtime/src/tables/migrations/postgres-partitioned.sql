-- The partitioned layout. Each partition has a unique index of its own, since none can span them.
-- Partition 0 is never dropped: it takes the claims that outlive the partition they were made in.
ALTER TABLE idem_claims RENAME TO idem_claims_0;
ALTER TABLE idem_claims_0 ADD part integer NOT NULL DEFAULT 0;
CREATE TABLE idem_claims (LIKE idem_claims_0 INCLUDING DEFAULTS) PARTITION BY LIST (part);
ALTER TABLE idem_claims ATTACH PARTITION idem_claims_0 FOR VALUES IN (0);

CREATE TYPE idem_stage AS ENUM ('attached', 'open', 'closing', 'sealed', 'carried', 'detaching', 'detached');

CREATE TABLE idem_partitions (
    part          integer    PRIMARY KEY,
    stage         idem_stage NOT NULL DEFAULT 'attached',
    staged_at     integer    NOT NULL DEFAULT idem_clock(),
    -- Transactions that may have begun before awaited_stage did. They must end before it does.
    awaited       text[],
    awaited_stage idem_stage
);

-- Adds a partition beside idem_claims and with its owner, whoever calls. Claims do not wait for it.
CREATE FUNCTION idem_attach(number integer) RETURNS void LANGUAGE plpgsql AS $$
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

INSERT INTO idem_partitions (part, stage) VALUES (1, 'open');
SELECT idem_attach(1);

-- A claim is new if no older partition has it, and it goes into each one that is closing or open.
-- So any two transactions that can overlap meet in one unique index.
CREATE OR REPLACE FUNCTION idem_claim(digests uuid[], handlers integer[], fingerprints bigint[], wait_ms text)
RETURNS uuid[] LANGUAGE plpgsql
SET lock_timeout = 0 SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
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

CREATE OR REPLACE FUNCTION idem_claim_one(digest uuid, handler integer, fingerprint bigint, wait_ms text)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN cardinality(idem_claim(ARRAY[digest], ARRAY[handler], ARRAY[fingerprint], wait_ms)) = 1;
END
$$;
