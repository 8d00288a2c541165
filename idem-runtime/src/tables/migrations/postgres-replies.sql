CREATE TABLE idem_replies (
    digest      uuid    PRIMARY KEY,
    handler     integer NOT NULL,
    stored_at   integer NOT NULL,
    kept_secs   bigint,
    fingerprint uuid    NOT NULL,
    reply       bytea
) WITH (autovacuum_vacuum_scale_factor = 0.02);
