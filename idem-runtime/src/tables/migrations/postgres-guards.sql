CREATE TABLE idem_locks (digest uuid PRIMARY KEY);

CREATE TABLE idem_callers (handler integer PRIMARY KEY);

-- Until the transaction ends, tags it for the watchdog, and has the server notice within two minutes
-- that the client's host is gone.
CREATE FUNCTION idem_watch(tag integer) RETURNS text LANGUAGE sql AS $$
    SELECT pg_try_advisory_xact_lock_shared(1768187245, tag)::text
        || set_config('tcp_keepalives_idle', '30', true) || set_config('tcp_keepalives_interval', '8', true)
$$;

-- The guards, on the tables in `home` whatever the caller's search_path. The SET clause gives that back.
-- This one returns the bytes of the claims that were new, or null if all were. One handler stands for all,
-- and missing fingerprints are null. A plain insert searches the index only once, so it can be tried first.
CREATE FUNCTION idem_claim_in(
    home text, tag integer, digests uuid[], handlers integer[], fingerprints bigint[], wait_ms text, expects_new boolean
) RETURNS bytea LANGUAGE plpgsql SET search_path = '' SET lock_timeout = 0 SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    won uuid[];
BEGIN
    home := set_config('search_path', quote_ident(home), true) || set_config('lock_timeout', wait_ms, true);
    home := idem_watch(tag);
    IF cardinality(handlers) = 1 THEN
        handlers := array_fill(handlers[1], ARRAY[cardinality(digests)]);
    END IF;
    IF expects_new AND (SELECT relkind = 'r' FROM pg_class WHERE oid = 'idem_claims'::regclass) THEN
        BEGIN
            INSERT INTO idem_claims SELECT unnest(digests), unnest(handlers), (SELECT idem_clock()), unnest(fingerprints);
            RETURN NULL;
        EXCEPTION WHEN unique_violation THEN
        END;
    END IF;
    won := idem_claim(digests, handlers, fingerprints, wait_ms);
    IF cardinality(won) = cardinality(digests) THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT coalesce(string_agg(uuid_send(digest), ''), '') FROM unnest(won) AS digest);
END
$$;

CREATE FUNCTION idem_claim_one_in(home text, tag integer, uuid, integer, bigint, text)
RETURNS boolean LANGUAGE plpgsql SET search_path = '' AS $$
BEGIN
    home := set_config('search_path', quote_ident(home), true);
    home := idem_watch(tag);
    RETURN idem_claim_one($3, $4, $5, $6);
END
$$;

CREATE FUNCTION idem_advance_in(home text, tag integer, uuid[], bigint[], bigint[], text[], uuid[], text)
RETURNS TABLE (locked uuid, held_version bytea, held_claim uuid) LANGUAGE plpgsql SET search_path = '' AS $$
BEGIN
    home := set_config('search_path', quote_ident(home), true);
    home := idem_watch(tag);
    RETURN QUERY SELECT * FROM idem_advance($3, $4, $5, $6, $7, $8);
END
$$;

CREATE FUNCTION idem_advance_one_in(home text, tag integer, uuid, bigint, bigint, bytea, uuid, text)
RETURNS bytea LANGUAGE plpgsql SET search_path = '' AS $$
BEGIN
    home := set_config('search_path', quote_ident(home), true);
    home := idem_watch(tag);
    RETURN idem_advance_one($3, $4, $5, $6, $7, $8);
END
$$;

-- A row that was inserted and deleted keeps others from inserting it until the transaction ends.
CREATE FUNCTION idem_lock_in(home text, tag integer, digests uuid[], wait_ms text)
RETURNS void LANGUAGE plpgsql SET search_path = '' SET lock_timeout = 0 SET enable_seqscan = off AS $$
DECLARE
    inserted tid[];
BEGIN
    home := set_config('search_path', quote_ident(home), true) || set_config('lock_timeout', wait_ms, true);
    home := idem_watch(tag);
    WITH locks AS (INSERT INTO idem_locks SELECT unnest(digests) ON CONFLICT DO NOTHING RETURNING ctid)
    SELECT array_agg(ctid) INTO inserted FROM locks;
    -- Not through the index, where serializable transactions with other keys would conflict.
    DELETE FROM idem_locks WHERE ctid = ANY (inserted);
    -- Here the snapshot may be older than the last holder's commit. Updating a row that stays then
    -- fails, and the call begins again. Keys share about a million such rows.
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        INSERT INTO idem_locks
        SELECT DISTINCT rpad(left(digest::text, 5), 32, '0')::uuid FROM unnest(digests) AS digest ORDER BY 1
        ON CONFLICT (digest) DO UPDATE SET digest = excluded.digest;
    END IF;
END
$$;
