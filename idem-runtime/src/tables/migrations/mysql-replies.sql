CREATE TABLE IF NOT EXISTS idem_replies (
    digest      BINARY(16) PRIMARY KEY,
    handler     INT        NOT NULL,
    stored_at   INT        NOT NULL,
    kept_secs   BIGINT,
    fingerprint BINARY(16) NOT NULL,
    reply       MEDIUMBLOB
) ENGINE = InnoDB;
