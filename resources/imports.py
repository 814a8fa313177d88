"""Storing history that was made elsewhere, once however often it is offered."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from zlib import crc32

from herma.resources import entries, fact_rows
from herma.resources.caller import OWNER
from herma.resources.conversations import TITLE_CHARACTERS
from herma.resources.entries import Entry

IMPORTER = "import"
PART_CHARACTERS = 50_000
"""A longer text is stored in parts. Each has the mark of the whole, less the offset where it starts."""
_NOTING = "INSERT INTO origins VALUES (?, ?, ?, ?)"


class Thread(NamedTuple):
    """The conversation of an imported message."""

    name: str
    source: str
    project: str = ""
    title: str = ""


class Row(NamedTuple):
    role: str
    text: str
    time: float | None
    ref: str | None
    author: str
    action: str
    entry: int
    relays: str


@dataclass(slots=True)
class _Conversation:
    id: int
    title: str
    updated: float


def add(db: sqlite3.Connection, batch: str, clean_fact: Callable[[str], str]) -> dict[str, int]:
    """Store what is new, and count it. Each run in the batch is rows of one conversation, with their marks."""
    new: list[Entry] = []
    touched: dict[str, _Conversation] = {}
    origins = []
    facts = offered = 0
    for group, fields, marked in json.loads(batch)["runs"]:
        thread, offered = Thread(*fields), offered + len(marked)
        for mark, row in _unseen(db, group, dict(marked)):
            if row.role == "fact":
                if number := _add_fact(db, thread, row, clean_fact):
                    db.execute(_NOTING, (number, group, mark, row.entry))
                    facts += 1
                continue
            if not (conversation := touched.get(thread.name)):
                conversation = touched[thread.name] = _conversation_for(db, thread)
            when = row.time or conversation.updated or time.time()
            conversation.updated = max(conversation.updated, when)
            if not conversation.title and row.role == "user":
                conversation.title = _title(row.text)
            new.append(Entry(row.role, row.text, conversation.id, row.author, row.action, time=when, ref=row.ref))
            new[-1].extra = {"relays": row.relays} if row.relays else None
            origins.append((group, mark, row.entry))
    db.executemany(_NOTING, [(number, *origin) for number, origin in enumerate(origins, entries.insert_many(db, new))])
    db.executemany(
        "UPDATE conversations SET title = coalesce(nullif(?, ''), name), updated = ? WHERE id = ?",
        [(each.title, each.updated, each.id) for each in touched.values()],
    )
    return {"messages": len(new), "facts": facts, "known": offered - len(new) - facts}


def with_other_parts(db: sqlite3.Connection, entry: int) -> list[sqlite3.Row]:
    return db.execute(
        "SELECT * FROM entries WHERE id IN (SELECT ?1 UNION SELECT other.entry FROM origins it JOIN origins other"
        " USING (thread) WHERE it.entry = ?1 AND abs(other.mark - it.mark) < 1 << 30"
        f" AND (other.mark - it.mark) % {PART_CHARACTERS} = 0)",
        (entry,),
    ).fetchall()


def bound_to(text: str, mark: int) -> int:
    """A mark for an export, or back from one. A line whose text is changed on the way is thus another message."""
    return mark ^ crc32(text.encode(errors="replace"))


def _unseen(db: sqlite3.Connection, group: int, by_mark: dict[int, list[Any]]) -> Iterator[tuple[int, Row]]:
    """Those that were never imported, nor exported from this home. A group's marks are kept together."""
    marking = "INSERT OR IGNORE INTO imported SELECT ?, value FROM json_each(?) RETURNING mark"
    new = {mark for (mark,) in db.execute(marking, (group, json.dumps(list(by_mark))))}
    from_here = (
        "SELECT 1 FROM entries WHERE id = ?1 AND abs(time - ?2) < 0.001 AND id NOT IN (SELECT entry FROM origins)"
        " UNION SELECT 1 FROM forgotten WHERE entry = ?1 AND abs(time - ?2) < 0.001"
    )
    for mark, row in ((mark, Row(*fields)) for mark, fields in by_mark.items() if mark in new):
        if not (row.entry and db.execute(from_here, (row.entry, row.time)).fetchone()):
            yield mark, row


def _add_fact(db: sqlite3.Connection, thread: Thread, row: Row, clean: Callable[[str], str]) -> int:
    """Its id, if it is new."""
    text, project, heading = map(clean, (row.text, thread.project, row.action))
    kind: fact_rows.Kind = "user" if row.author == "user" else "memory"
    fact = fact_rows.Fact(text, kind, thread.source, project, time=row.time or time.time(), heading=heading)
    changes = db.total_changes
    number = fact_rows.save(db, fact) if text else 0
    if is_new := db.total_changes > changes:
        db.execute("UPDATE entries SET ref = ? WHERE id = ?", (row.ref, number))
    return number if is_new else 0


def _conversation_for(db: sqlite3.Connection, thread: Thread) -> _Conversation:
    name, finding = thread.name, "SELECT id, caller, title, updated FROM conversations WHERE space = ? AND name = ?"
    while (row := db.execute(finding, (OWNER, name)).fetchone()) and row["caller"] != IMPORTER:
        name += " (imported)"  # a model must not find strange messages in a conversation that began here
    if row:  # until the user writes, the name stands in for the title
        return _Conversation(row["id"], _title(thread.title) if row["title"] == name else row["title"], row["updated"])
    number = db.execute(
        "INSERT INTO conversations (space, name, caller, source, project, updated) VALUES (?, ?, ?, ?, ?, 0)",
        (OWNER, name, IMPORTER, thread.source, thread.project),
    ).lastrowid
    return _Conversation(number or 0, _title(thread.title), 0)


def _title(text: str) -> str:
    return " ".join(text[:TITLE_CHARACTERS].split())
