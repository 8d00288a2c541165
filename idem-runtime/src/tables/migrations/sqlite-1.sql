CREATE TABLE idem_handlers (
    id             INTEGER PRIMARY KEY,
    name           TEXT    NOT NULL,
    strategy       TEXT    NOT NULL,
    stream         TEXT    NOT NULL,
    retention_secs INTEGER,
    calls_out      INTEGER NOT NULL,
    crate_name     TEXT    NOT NULL,
    function_name  TEXT    NOT NULL,
    message_type   TEXT    NOT NULL,
    key_paths      TEXT    NOT NULL
);

CREATE TABLE idem_claims (
    digest      BLOB    PRIMARY KEY,
    handler     INTEGER NOT NULL,
    claimed_at  INTEGER NOT NULL,
    fingerprint INTEGER
) WITHOUT ROWID;

CREATE TABLE idem_versions (
    entity        BLOB    PRIMARY KEY,
    stream        INTEGER NOT NULL,
    scope         INTEGER NOT NULL,
    claim         BLOB    NOT NULL,
    prior_claim   BLOB,
    version       BLOB    NOT NULL,
    prior_version BLOB
) WITHOUT ROWID;

CREATE TABLE idem_attempts (
    claim      BLOB    NOT NULL,
    run        BLOB    NOT NULL,
    version    BLOB    NOT NULL,
    handler    INTEGER NOT NULL,
    label      TEXT    NOT NULL,
    started_at INTEGER NOT NULL,
    settled    INTEGER NOT NULL,
    PRIMARY KEY (claim, run)
) WITHOUT ROWID;

CREATE TABLE idem_dead_letters (
    id          BLOB    PRIMARY KEY,
    consumer    TEXT    NOT NULL,
    topic       TEXT    NOT NULL,
    origin      TEXT    NOT NULL,
    message_key BLOB,
    headers     BLOB    NOT NULL,
    body        BLOB,
    error       TEXT    NOT NULL,
    attempts    INTEGER NOT NULL,
    parked_at   INTEGER NOT NULL,
    retry_at    INTEGER
);

CREATE INDEX idem_dead_letters_retry_at ON idem_dead_letters (retry_at);

CREATE TABLE idem_schema (version INTEGER PRIMARY KEY);

INSERT INTO idem_schema VALUES (1);
