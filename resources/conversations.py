"""Conversations: every message and tool call, stored as it happens and read back as a model's history."""

import json
import re
import sqlite3
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from herma import HermaError
from herma.resources import entries
from herma.resources.caller import Caller
from herma.resources.database import Database, Job, iso_time
from herma.resources.entries import Entry
from herma.resources.exposure import Exposure

Message = dict[str, Any]
TITLE_CHARACTERS = 80
FORGOTTEN = "[forgotten]"


@dataclass(frozen=True)
class Conversation:
    id: int
    name: str
    project: Path
    agent: str = ""
    """Who of the roster answers in it."""


class Conversations:
    def __init__(self, database: Database, mask: Callable[[str], str]) -> None:
        self.rewritten: set[int] = set()
        """Conversations that have lost something since their history was last read."""
        self.taken_back: dict[int, Message] = {}
        """The message that each conversation has just had undone, until its next one comes."""
        self._database = database
        self._mask = mask

    async def open(self, caller: Caller, name: str) -> Conversation:
        """The caller's conversation of that name, made if it is new."""
        known = "SELECT 1 FROM conversations WHERE space = ? AND name = ?"
        if self._mask(name) != name and not await self._database.rows(known, caller.space, name):
            raise HermaError("That name looks like it holds a password or key. Give the conversation another one.")
        row = await self._database.write(lambda db: _find_or_create(db, caller, name))
        if row["caller"] != caller.name:
            caller.require("read", "Going on with another client's conversation")
        return Conversation(row["id"], name, Path(row["project"]), row["agent"])

    async def bind(self, conversation: Conversation, agent: str) -> None:
        if agent != conversation.agent:
            await self._database.execute("UPDATE conversations SET agent = ? WHERE id = ?", agent, conversation.id)

    async def append(
        self,
        conversation: Conversation,
        message: Message,
        *,
        action: str = "",
        searchable: bool = True,
        also: Job[object] | None = None,
    ) -> int:
        """Store a message. `also` joins the same commit, which saves a wait for the disk."""
        entry = self._entry(conversation.id, message)
        entry.action, entry.searchable = self._action(action), searchable

        def job(db: sqlite3.Connection) -> int:
            if also:
                also(db)
            return _add(db, entry)

        return await self._database.write(job)

    async def record_call(
        self, caller: Caller, tool: str, action: str, result: str, *, searchable: bool, relays: str = ""
    ) -> None:
        """Store a call that a client made directly, outside any turn."""
        entry = Entry("tool", self._mask(result), author=tool, action=self._action(action), searchable=searchable)
        entry.extra = {"relays": relays} if relays else None

        def job(db: sqlite3.Connection) -> None:
            entry.conversation = _find_or_create(db, caller, caller.conversation)["id"]
            _add(db, entry)

        await self._database.write(job)

    async def enqueue(self, conversation: Conversation, message: Message, also: Job[object] | None) -> None:
        queued = json.dumps(self._masked(message))

        def job(db: sqlite3.Connection) -> None:
            if also:
                also(db)
            db.execute("INSERT INTO inbox (conversation, message) VALUES (?, ?)", (conversation.id, queued))

        await self._database.write(job)

    async def take_inbox(self, conversation: Conversation) -> list[Message]:
        """Move the waiting messages to the end of the history, and return them."""
        return await self._database.write(lambda db: self._take_inbox(db, conversation.id))

    async def recover(self) -> None:
        """Put the messages that a crash left waiting into their conversations."""

        def job(db: sqlite3.Connection) -> None:
            for row in db.execute("SELECT DISTINCT conversation FROM inbox").fetchall():
                self._take_inbox(db, row[0])

        await self._database.write(job)

    async def history(self, conversation: Conversation) -> list[Message]:
        """What a model sees: the latest summary, if any, and the messages that it did not replace."""
        self.rewritten.discard(conversation.id)
        return await self._database.read(lambda db: _with_gaps_filled(map(_message, _in_view(db, conversation, "*"))))

    async def profile_in_view(self, conversation: Conversation) -> list[int]:
        """The facts of the latest profile that the model still has, or is about to get."""

        def job(db: sqlite3.Connection) -> list[int]:
            waiting = "SELECT json_extract(message, '$.profile') FROM inbox WHERE conversation = ? ORDER BY id"
            rows = _in_view(db, conversation, "iif(role = 'user', json_extract(extra, '$.profile'), NULL)")
            rows += db.execute(waiting, (conversation.id,)).fetchall()
            return list(json.loads(next((row[0] for row in reversed(rows) if row[0]), "[]")))

        return await self._database.read(job)

    async def ids_in_view(self, conversation: Conversation) -> frozenset[int]:
        """The entries that the model has before it already: its history, and what was recalled into that."""
        columns = "id, iif(role = 'user', json_extract(extra, '$.recalled'), NULL)"
        rows = await self._database.read(lambda db: _in_view(db, conversation, columns))
        return frozenset(entry for row in rows for entry in (row[0], *json.loads(row[1] or "[]")))

    async def being_answered(self, caller: Caller) -> str | None:
        """The id of the message that the caller's turn answers, if it is in one."""
        latest = (
            "SELECT id, role FROM entries WHERE role = 'user' AND NOT undone"
            " AND conversation = (SELECT id FROM conversations WHERE space = ? AND name = ?) ORDER BY id DESC LIMIT 1"
        )
        rows = await self._database.rows(latest, caller.space, caller.conversation) if caller.turn else []
        return entries.public_id(rows[0]) if rows else None

    async def undo(self, conversation: Conversation) -> str:
        """Set aside the user's last message and all that followed. Returns its text."""

        def job(db: sqlite3.Connection) -> Message:
            last = db.execute(
                "SELECT * FROM entries WHERE conversation = ? AND role = 'user' AND NOT undone"
                " ORDER BY id DESC LIMIT 1",
                (conversation.id,),
            ).fetchone()
            if not last:
                raise HermaError("This conversation has no message to take back.")
            setting_aside = (
                "UPDATE entries SET undone = (SELECT max(id) FROM entries)"
                " WHERE conversation = ? AND id >= ? AND NOT undone RETURNING id"
            )
            entries.unindex(db, [row[0] for row in db.execute(setting_aside, (conversation.id, last["id"]))])
            db.execute(  # its first message gave the title
                "UPDATE conversations SET title = '' WHERE id = ?1"
                " AND NOT EXISTS (SELECT 1 FROM entries WHERE conversation = ?1 AND NOT undone)",
                (conversation.id,),
            )
            return _message(last)

        self.taken_back[conversation.id] = message = await self._database.write(job)
        return str(message["content"])

    async def recent(self, caller: Caller, limit: int = 50) -> list[dict[str, str]]:
        """The latest conversations in which someone wrote."""
        rows = await self._database.rows(
            "SELECT * FROM conversations WHERE space = ? AND title != '' AND source NOT IN ('subagent', 'cron')"
            " ORDER BY updated DESC LIMIT ?",
            caller.space,
            limit,
        )
        return [
            {"id": row["name"], "updated": iso_time(row["updated"])}
            | {k: row[k] for k in ("title", "source", "project", "agent")}
            for row in rows
        ]

    async def transcript(self, caller: Caller, name: str, limit: int = 200) -> list[Message]:
        """The last messages of a conversation, oldest first."""
        rows = await self._database.rows(
            "SELECT e.*, json_type(extra, '$.tool_calls') AS calls FROM entries e"
            " JOIN conversations c ON c.id = e.conversation WHERE c.space = ? AND c.name = ?"
            " AND NOT undone AND role != 'summary' AND (text != '' OR action != '') ORDER BY e.id DESC LIMIT ?",
            caller.space,
            name,
            limit,
        )
        if not rows:
            raise HermaError(f"There is no conversation {name!r}.")
        return [
            {
                "id": entries.public_id(row),
                "role": row["role"],
                "time": iso_time(row["time"]),
                "text": entries.full_text(row),
                **({"has_calls": True} if row["calls"] else {}),
            }
            for row in reversed(rows)
        ]

    def _take_inbox(self, db: sqlite3.Connection, conversation: int) -> list[Message]:
        rows = db.execute("SELECT message FROM inbox WHERE conversation = ? ORDER BY id", (conversation,)).fetchall()
        db.execute("DELETE FROM inbox WHERE conversation = ?", (conversation,))
        messages = [json.loads(row[0]) for row in rows]
        return [message | {"id": _add(db, self._entry(conversation, message))} for message in messages]

    def _entry(self, conversation: int, message: Message) -> Entry:
        extra = self._masked(message)
        role, text, author = extra.pop("role"), extra.pop("content"), extra.pop("name", "")
        is_trusted = message.get("by_owner") or not Exposure([message]).source
        is_searchable = not extra.pop("is_goal", False) and bool(is_trusted)
        return Entry(role, text, conversation, author, extra=extra, searchable=is_searchable)

    def _action(self, action: str) -> str:
        """The record of forgetting comes after the wiping, so it must not say what went."""
        return "memory_forget" if tool_behind(action) == "memory_forget" else self._mask(action)

    def _masked(self, message: Message) -> Message:
        return {
            key: item if key == "pictures" else with_text_changed(item, self._mask) for key, item in message.items()
        }


def with_text_changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: with_text_changed(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_text_changed(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def tool_behind(action: str) -> str:
    """The tool of a stored call, also if the model reached it through `tool_call`."""
    wrapped = action.startswith("tool_call ") and re.search(r"\Atool_call name=(\w+)| name=(\w+)\Z", action)
    return wrapped[1] or wrapped[2] if wrapped else action.partition(" ")[0]


def _in_view(db: sqlite3.Connection, conversation: Conversation, columns: str) -> list[sqlite3.Row]:
    live = "FROM entries WHERE conversation = ? AND NOT undone"
    summary = db.execute(
        f"SELECT {columns}, json_extract(extra, '$.keeps_from') AS first {live}"
        " AND role = 'summary' ORDER BY id DESC LIMIT 1",
        (conversation.id,),
    ).fetchall()
    first = summary[0]["first"] if summary else 0
    kept = db.execute(
        f"SELECT {columns} {live} AND role != 'summary' AND id >= ? ORDER BY id", (conversation.id, first)
    )
    return summary + kept.fetchall()


def _with_gaps_filled(messages: Iterable[Message]) -> list[Message]:
    """Models refuse a reply that follows no request, which is what forgetting a user's message leaves."""
    history: list[Message] = []
    is_asked = False
    for message in messages:
        if message["role"] == "assistant":
            if not is_asked:
                history.append({"id": message["id"], "role": "user", "content": FORGOTTEN})
            is_asked = bool(message.get("tool_calls"))
        elif message["role"] != "tool":
            is_asked = True
        history.append(message)
    return history


def _find_or_create(db: sqlite3.Connection, caller: Caller, name: str) -> sqlite3.Row:
    found = db.execute("SELECT * FROM conversations WHERE space = ? AND name = ?", (caller.space, name)).fetchall()
    rows: list[sqlite3.Row] = (
        found
        or db.execute(
            "INSERT INTO conversations (space, name, caller, source, project, updated) VALUES (?, ?, ?, ?, ?, ?)"
            " RETURNING *",
            (caller.space, name, caller.name, caller.source, str(caller.project), time.time()),
        ).fetchall()
    )
    return rows[0]


def _add(db: sqlite3.Connection, entry: Entry) -> int:
    if entry.role == "user":
        db.execute(
            "UPDATE conversations SET updated = ?, title = iif(title = '', ?, title) WHERE id = ?",
            (entry.time, " ".join(entry.text[:TITLE_CHARACTERS].split()), entry.conversation),
        )
    return entries.insert(db, entry)


def _message(row: sqlite3.Row) -> Message:
    message = {"id": row["id"], "role": row["role"], "content": row["text"], **json.loads(row["extra"] or "{}")}
    return message | {"name": row["author"]} if row["author"] else message
