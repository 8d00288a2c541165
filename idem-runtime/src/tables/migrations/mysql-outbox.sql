CREATE TABLE IF NOT EXISTS idem_outbox (
    seq          BIGINT         AUTO_INCREMENT PRIMARY KEY,
    destination  BIGINT         NOT NULL,
    held_by      BIGINT         NOT NULL DEFAULT 0,
    published_at BIGINT         NOT NULL DEFAULT (timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(3)) DIV 1000),
    id           BINARY(16)     NOT NULL,
    name         VARBINARY(255) NOT NULL,
    message_key  VARBINARY(255),
    headers      MEDIUMBLOB     NOT NULL,
    body         MEDIUMBLOB     NOT NULL,
    size         INT            AS (length(headers) + length(body)) STORED,
    INDEX in_line (destination, held_by, seq)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS idem_outbox_holds (
    seq         BIGINT PRIMARY KEY,
    destination BIGINT NOT NULL,
    held_at     BIGINT NOT NULL,
    retry_at    BIGINT,
    message_key VARBINARY(255),
    error       BLOB   NOT NULL,
    INDEX (destination, message_key),
    INDEX (destination, retry_at)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS idem_outbox_leases (
    destination BIGINT         PRIMARY KEY,
    holder      BIGINT         NOT NULL,
    epoch       BIGINT         NOT NULL,
    expires_at  BIGINT         NOT NULL,
    name        VARBINARY(255) NOT NULL,
    relay       BLOB           NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS idem_outbox_gates (gate INT PRIMARY KEY) ENGINE = InnoDB;

INSERT IGNORE INTO idem_outbox_gates VALUES (0), (1);
