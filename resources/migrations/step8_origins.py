"""Where an imported entry came from."""

SQL = """
    CREATE TABLE origins (
        entry INTEGER PRIMARY KEY,
        thread INTEGER NOT NULL,  -- with `mark`, its fingerprint in `imported`, which an export passes on
        mark INTEGER NOT NULL,
        born INTEGER NOT NULL     -- its id in the home where it was written, or 0
    );
"""
