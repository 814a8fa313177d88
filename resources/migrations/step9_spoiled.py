"""Where forgetting has touched a conversation that remains, for an export of trajectories to leave out."""

SQL = """
    -- A message that was forgotten, that a forgotten fact came from, or that quoted either or names a detail of it.
    CREATE TABLE spoiled (
        conversation INTEGER,
        entry INTEGER,
        time REAL NOT NULL,
        PRIMARY KEY (conversation, entry)
    ) WITHOUT ROWID;

    -- Where a message was forgotten before this step is not known, so all that came in the next six hours counts.
    CREATE INDEX forgotten_by_time ON forgotten (time);
    INSERT INTO spoiled SELECT conversation, id, time FROM entries e WHERE role != 'fact' AND (
        instr(extra, '"retells_forgotten"')
        OR EXISTS (SELECT 1 FROM forgotten WHERE time BETWEEN e.time - 6 * 3600 AND e.time)
    );
    DROP INDEX forgotten_by_time;

    -- Nor is it known which of the planner's conversations had a persona.
    UPDATE entries SET extra = json_set(extra, '$.had_persona', 1) WHERE id IN (
        SELECT min(id) FROM entries WHERE role = 'user' AND instr(extra, '"context"') GROUP BY conversation
    );
"""
