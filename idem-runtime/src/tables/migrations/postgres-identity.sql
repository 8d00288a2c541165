CREATE TABLE idem_identities (
    id      integer PRIMARY KEY,
    handler text    NOT NULL,
    aspect  text    NOT NULL,
    value   text    NOT NULL
);

CREATE TABLE idem_retentions (
    handler_id integer PRIMARY KEY,
    kept_secs  bigint  NOT NULL
);

CREATE TABLE idem_fingerprints (
    entity      uuid   PRIMARY KEY,
    fingerprint bigint NOT NULL,
    version     bytea  NOT NULL
) WITH (fillfactor = 80);
