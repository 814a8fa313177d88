"""Where an imported entry came from, and which lines of the memory files lead in to a list, or once did."""

SQL = """
    CREATE TABLE origins (
        entry INTEGER PRIMARY KEY,
        thread INTEGER NOT NULL,  -- with `mark`, its fingerprint in `imported`, which an export passes on
        mark INTEGER NOT NULL,
        born INTEGER NOT NULL     -- its id in the home where it was written, or 0
    );
    CREATE TABLE lead_ins (kind TEXT NOT NULL, digest INTEGER NOT NULL);
"""
