CREATE TABLE IF NOT EXISTS idem_identities (
    id      INT        PRIMARY KEY,
    handler MEDIUMTEXT NOT NULL,
    aspect  MEDIUMTEXT NOT NULL,
    value   MEDIUMTEXT NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS idem_retentions (
    handler_id INT    PRIMARY KEY,
    kept_secs  BIGINT NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS idem_fingerprints (
    entity      BINARY(16)      PRIMARY KEY,
    fingerprint BIGINT          NOT NULL,
    version     VARBINARY(1024) NOT NULL
) ENGINE = InnoDB;
