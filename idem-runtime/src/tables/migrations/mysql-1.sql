CREATE TABLE IF NOT EXISTS idem_handlers (
    id             INT        PRIMARY KEY,
    name           MEDIUMTEXT NOT NULL,
    strategy       MEDIUMTEXT NOT NULL,
    stream         MEDIUMTEXT NOT NULL,
    retention_secs BIGINT,
    calls_out      INT        NOT NULL,
    crate_name     MEDIUMTEXT NOT NULL,
    function_name  MEDIUMTEXT NOT NULL,
    message_type   MEDIUMTEXT NOT NULL,
    key_paths      MEDIUMTEXT NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS idem_claims (
    digest      BINARY(16) PRIMARY KEY,
    handler     INT        NOT NULL,
    claimed_at  INT        NOT NULL,
    fingerprint BIGINT
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS idem_versions (
    entity        BINARY(16)      PRIMARY KEY,
    stream        BIGINT          NOT NULL,
    scope         BIGINT          NOT NULL,
    claim         BINARY(16)      NOT NULL,
    prior_claim   BINARY(16),
    version       VARBINARY(1024) NOT NULL,
    prior_version VARBINARY(1024)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS idem_attempts (
    claim      BINARY(16)      NOT NULL,
    run        BINARY(16)      NOT NULL,
    version    VARBINARY(1024) NOT NULL,
    handler    INT             NOT NULL,
    label      MEDIUMTEXT      NOT NULL,
    started_at BIGINT          NOT NULL,
    settled    INT             NOT NULL,
    PRIMARY KEY (claim, run)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS idem_dead_letters (
    id          BINARY(16) PRIMARY KEY,
    consumer    MEDIUMTEXT NOT NULL,
    topic       MEDIUMTEXT NOT NULL,
    origin      MEDIUMTEXT NOT NULL,
    message_key LONGBLOB,
    headers     LONGBLOB   NOT NULL,
    body        LONGBLOB,
    error       MEDIUMTEXT NOT NULL,
    attempts    INT        NOT NULL,
    parked_at   BIGINT     NOT NULL,
    retry_at    BIGINT,
    INDEX (retry_at)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS idem_schema (version INT PRIMARY KEY) ENGINE = InnoDB;

INSERT IGNORE INTO idem_schema VALUES (1);
