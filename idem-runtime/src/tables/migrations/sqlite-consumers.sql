CREATE TABLE idem_crash_marks (
    digest    INTEGER PRIMARY KEY,
    holder    INTEGER NOT NULL,
    lone_runs INTEGER NOT NULL,
    marked_at INTEGER NOT NULL
);
