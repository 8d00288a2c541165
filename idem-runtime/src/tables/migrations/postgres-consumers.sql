CREATE TABLE idem_crash_marks (
    digest    bigint  PRIMARY KEY,
    holder    bigint  NOT NULL,
    lone_runs integer NOT NULL,
    marked_at bigint  NOT NULL
);
