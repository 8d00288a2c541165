CREATE TABLE IF NOT EXISTS idem_crash_marks (
    digest    BIGINT PRIMARY KEY,
    holder    BIGINT NOT NULL,
    lone_runs INT    NOT NULL,
    marked_at BIGINT NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS idem_dead_letter_parts (
    letter BINARY(16) NOT NULL,
    part   INT        NOT NULL,
    bytes  MEDIUMBLOB NOT NULL,
    PRIMARY KEY (letter, part),
    FOREIGN KEY (letter) REFERENCES idem_dead_letters (id) ON DELETE CASCADE
) ENGINE = InnoDB;
