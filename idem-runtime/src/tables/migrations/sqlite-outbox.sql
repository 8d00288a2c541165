CREATE TABLE idem_outbox (
    seq          INTEGER PRIMARY KEY AUTOINCREMENT,
    destination  INTEGER NOT NULL,
    held_by      INTEGER NOT NULL DEFAULT 0,
    published_at INTEGER NOT NULL DEFAULT (CAST(unixepoch('subsec') * 1000 AS INTEGER)),
    id           BLOB    NOT NULL,
    name         TEXT    NOT NULL,
    message_key  TEXT,
    headers      BLOB    NOT NULL,
    body         BLOB    NOT NULL
);

CREATE INDEX idem_outbox_in_line ON idem_outbox (destination, held_by, seq);

CREATE TABLE idem_outbox_holds (
    seq         INTEGER PRIMARY KEY,
    destination INTEGER NOT NULL,
    held_at     INTEGER NOT NULL,
    retry_at    INTEGER,
    message_key TEXT,
    error       BLOB    NOT NULL
);

CREATE INDEX idem_outbox_holds_by_key ON idem_outbox_holds (destination, message_key);
CREATE INDEX idem_outbox_holds_by_time ON idem_outbox_holds (destination, retry_at);

CREATE TABLE idem_outbox_leases (
    destination INTEGER PRIMARY KEY,
    holder      INTEGER NOT NULL,
    epoch       INTEGER NOT NULL,
    expires_at  INTEGER NOT NULL,
    name        TEXT    NOT NULL,
    relay       TEXT    NOT NULL
);
