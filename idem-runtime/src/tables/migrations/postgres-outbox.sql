CREATE TABLE idem_outbox (
    destination  bigint NOT NULL,
    held_by      bigint NOT NULL DEFAULT 0,
    seq          bigint GENERATED ALWAYS AS IDENTITY,
    published_at bigint NOT NULL DEFAULT (date_part('epoch', statement_timestamp()) * 1000)::bigint,
    id           uuid   NOT NULL,
    name         text   NOT NULL,
    message_key  text   COLLATE "C",
    headers      bytea  NOT NULL,
    body         bytea  NOT NULL,
    PRIMARY KEY (destination, held_by, seq)
);

CREATE TABLE idem_outbox_holds (
    seq         bigint PRIMARY KEY,
    destination bigint NOT NULL,
    held_at     bigint NOT NULL,
    retry_at    bigint,
    message_key text   COLLATE "C",
    error       bytea  NOT NULL
);

CREATE INDEX idem_outbox_holds_by_key ON idem_outbox_holds (destination, message_key);
CREATE INDEX idem_outbox_holds_by_time ON idem_outbox_holds (destination, retry_at);

CREATE TABLE idem_outbox_leases (
    destination bigint PRIMARY KEY,
    holder      bigint NOT NULL,
    epoch       bigint NOT NULL,
    expires_at  bigint NOT NULL,
    name        text   NOT NULL,
    relay       text   NOT NULL
);
