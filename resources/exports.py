"""History on its way out: as JSON Lines, conversation by conversation, or as a snapshot of the database."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from herma import HermaError
from herma.resources.caller import OWNER
from herma.resources.imports import bound_to

PAGE_ROWS, PAGE_CHARACTERS = 1000, 400_000


def page(db: sqlite3.Connection, after: int) -> tuple[str, int]:
    """The owner's searchable entries that follow `after`, and the id of the last one, or 0 at the end."""
    rows = db.execute(
        "SELECT c.name AS conversation, e.ref AS id, role, author, time, action, text, kind, source, c.project,"
        # A title is made of the first message.
        " iif((SELECT undone FROM entries WHERE conversation = c.id ORDER BY id LIMIT 1), '', title) AS title,"
        " substr(json_extract(extra, '$.relays'), 1, 200) AS relays, coalesce(born, e.id) AS entry,"
        " e.id AS number, thread, mark"
        " FROM entries e CROSS JOIN conversations c ON c.id = e.conversation LEFT JOIN origins o ON o.entry = e.id"
        " LEFT JOIN facts f ON f.entry = e.id WHERE e.id > ? AND searchable AND c.space = ? ORDER BY e.id LIMIT ?",
        (after, OWNER, PAGE_ROWS),
    )
    lines, size, last, titled = [], 0, 0, set()
    with closing(rows):
        for row in rows:
            record = {key: value for key, value in dict(row).items() if value or key == "text"}
            record["time"] = datetime.fromtimestamp(row["time"], UTC).isoformat().replace("+00:00", "Z")
            last, group = record.pop("number"), record.pop("thread", 0)
            if row["mark"] is not None:  # as text, since jq would round so large a number
                record["mark"] = f"{group:x}-{bound_to(row['text'], row['mark']):x}"
            if row["conversation"] in titled:
                record.pop("title", None)
            titled.add(row["conversation"])
            lines.append(json.dumps(record, ensure_ascii=False) + "\n")
            if (size := size + len(lines[-1])) > PAGE_CHARACTERS:
                break
    return "".join(lines), last


@contextmanager
def reading(database: Path) -> Iterator[sqlite3.Connection]:
    """A connection of the exporter's own. In WAL mode no writer waits for it."""
    try:
        with closing(_read_only(database)) as db:
            db.row_factory = sqlite3.Row
            yield db
    except sqlite3.Error as error:
        raise HermaError(f"Cannot read {database}: {error}.") from error


class Stored(NamedTuple):
    conversation: sqlite3.Row
    messages: list[sqlite3.Row]
    spoiled: dict[int, float]


def conversations(db: sqlite3.Connection, since: float) -> Iterator[Stored]:
    """The owner's. No read is open during a yield, where it would keep forgotten text on disk."""
    last = 0
    while found := db.execute(
        "SELECT *, EXISTS (SELECT 1 FROM entries e JOIN origins o ON o.entry = e.id"
        " WHERE conversation = c.id AND born) AS is_from_export FROM conversations c WHERE id > ? AND +space = ?"
        " AND EXISTS (SELECT 1 FROM entries WHERE conversation = c.id AND role = 'user')"
        " AND EXISTS (SELECT 1 FROM entries WHERE conversation = c.id AND time >= ?) ORDER BY id LIMIT ?",
        (last, OWNER, since, PAGE_ROWS),
    ).fetchall():
        for conversation in found:
            own = (last := conversation["id"],)
            rows = db.execute("SELECT * FROM entries WHERE conversation = ? AND role != 'summary' ORDER BY id", own)
            messages = rows.fetchall()  # first, so that what is forgotten between the two reads is known as spoiled
            spoiled = dict(db.execute("SELECT entry, time FROM spoiled WHERE conversation = ?", own).fetchall())
            yield Stored(conversation, messages, spoiled)


def snapshot(database: Path, target: Path) -> None:
    """Through a connection of its own and in one step: it sees one moment, and in WAL mode no writer waits for it."""
    try:
        with closing(_read_only(database)) as source, closing(sqlite3.connect(target)) as copy:
            copy.execute("PRAGMA synchronous = OFF")  # flushing it would hold up the writer's own flushes
            source.backup(copy)
    except sqlite3.Error as error:
        raise HermaError(f"Cannot copy {database}: {error}.") from error


def _read_only(database: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)
