CREATE TABLE idem_replies (
    digest      BLOB    NOT NULL PRIMARY KEY,
    handler     INTEGER NOT NULL,
    stored_at   INTEGER NOT NULL,
    kept_secs   INTEGER,
    fingerprint BLOB    NOT NULL,
    reply       BLOB
);
