"""Where forgetting has touched a conversation that remains, for an export of trajectories to leave out."""

SQL = """
    -- A message that was forgotten, that a forgotten fact came from, or that names a detail of either.
    CREATE TABLE spoiled (
        conversation INTEGER,
        entry INTEGER,
        time REAL NOT NULL,
        PRIMARY KEY (conversation, entry)
    ) WITHOUT ROWID;
"""
