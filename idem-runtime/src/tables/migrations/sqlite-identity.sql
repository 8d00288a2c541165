CREATE TABLE idem_identities (
    id      INTEGER PRIMARY KEY,
    handler TEXT    NOT NULL,
    aspect  TEXT    NOT NULL,
    value   TEXT    NOT NULL
);

CREATE TABLE idem_retentions (
    handler_id INTEGER PRIMARY KEY,
    kept_secs  INTEGER NOT NULL
);

CREATE TABLE idem_fingerprints (
    entity      BLOB    PRIMARY KEY,
    fingerprint INTEGER NOT NULL,
    version     BLOB    NOT NULL
) WITHOUT ROWID;
