"""A fact's rows: its entry, its dates, and its line in MEMORY.md or USER.md."""

import sqlite3
import time
from dataclasses import dataclass, field, replace
from typing import Literal

from herma.resources import entries, memory_format
from herma.resources.caller import OWNER
from herma.resources.entries import Entry
from herma.resources.memory_format import line_key

Kind = Literal["memory", "user"]


@dataclass(frozen=True)
class Fact:
    text: str
    kind: Kind
    source: str
    project: str = ""
    space: str = OWNER
    caller: str = "local"
    cites: int | None = None
    time: float = field(default_factory=time.time)
    heading: str = ""
    extra: dict[str, float] | None = None

    @property
    def digest(self) -> int:
        return memory_format.digest(memory_format.with_project(self.text, self.project))

    @property
    def key(self) -> int:
        return line_key(self.digest, self.heading)


def save(db: sqlite3.Connection, fact: Fact, replaces: int | None = None) -> int:
    """The id of the new fact, or of the current one that says the same under the same heading."""
    text, project = memory_format.split_project(fact.text)  # as copied from the file, where it would mean that too
    fact = replace(fact, text=text, project=project or fact.project)
    if replaces:
        heading = db.execute("SELECT action FROM entries WHERE id = ?", (replaces,)).fetchone()[0]
        # A model sees the heading before the fact, and may repeat it.
        fact = replace(fact, heading=heading, text=fact.text.removeprefix(heading).strip() or fact.text)
    alike = db.execute(
        "SELECT entry, kind, action FROM facts INDEXED BY facts_by_digest JOIN entries ON id = entry"
        " WHERE digest = ? AND space = ? AND ended IS NULL ORDER BY entry IS ? DESC",
        (fact.digest, fact.space, replaces),
    ).fetchall()
    same = next((row for row in alike if row["action"].split() == fact.heading.split()), None)
    if same and same["kind"] != fact.kind and replaces in (same["entry"], None) and (replaces or fact.kind == "user"):
        replaces = same["entry"]  # it moves to the other file
        same = None
    number: int = same[0] if same else add(db, fact, follows=replaces)
    if replaces and replaces != number:
        end(db, replaces, replaced_by=number)
    return number


def add(db: sqlite3.Connection, fact: Fact, *, follows: int | None = None, edition: int | None = None) -> int:
    """`edition` is the first of the file to show the change. By default that is the next."""
    conversation = db.execute(
        "INSERT INTO conversations (space, caller, source, project, updated) VALUES (?, ?, ?, ?, ?) RETURNING id",
        (fact.space, fact.caller, fact.source, fact.project, fact.time),
    ).fetchall()[0][0]
    entry = Entry("fact", fact.text, conversation, action=fact.heading, extra=fact.extra, time=fact.time)
    number = entries.insert(db, entry)
    db.execute(
        "INSERT INTO facts (entry, space, project, kind, digest, cites) VALUES (?, ?, ?, ?, ?, ?)",
        (number, fact.space, fact.project, fact.kind, fact.digest, fact.cites),
    )
    if fact.space == OWNER:
        edition = _or_next(db, fact.kind, edition)
        since = (fact.extra or {}).get("buffer", edition)
        line = (fact.kind, fact.key, number, follows and _key_of(db, follows), edition, fact.digest, since)
        db.execute("REPLACE INTO file_lines VALUES (?, ?, ?, ?, ?, ?, ?)", line)
    return number


def end(db: sqlite3.Connection, fact: int, *, replaced_by: int | None = None, edition: int | None = None) -> None:
    """Make a current fact history."""
    ending = "UPDATE facts SET ended = ?, replaced_by = ? WHERE entry = ? AND ended IS NULL RETURNING kind"
    for (kind,) in db.execute(ending, (time.time(), replaced_by, fact)).fetchall():
        entries.unindex(db, [fact])
        db.execute(
            "UPDATE file_lines SET fact = NULL, edition = ? WHERE kind = ? AND digest = ? AND fact = ?",
            (_or_next(db, kind, edition), kind, _key_of(db, fact), fact),
        )


def newest_edition(db: sqlite3.Connection, kind: Kind) -> int:
    return db.execute("SELECT max(edition) FROM file_lines WHERE kind = ?", (kind,)).fetchone()[0] or 0


def _key_of(db: sqlite3.Connection, fact: int) -> int:
    row = db.execute("SELECT digest, action FROM facts JOIN entries ON id = entry WHERE id = ?", (fact,)).fetchone()
    return line_key(*row)


def _or_next(db: sqlite3.Connection, kind: Kind, edition: int | None) -> int:
    return newest_edition(db, kind) + 1 if edition is None else edition
