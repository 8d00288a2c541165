CREATE TABLE idem_callers (handler INTEGER PRIMARY KEY);
