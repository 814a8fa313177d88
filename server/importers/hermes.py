"""The home of Hermes Agent: its history, its facts and its persona."""

import json
import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from herma import HermaError
from herma.resources.imports import Thread
from herma.server.config import read_text
from herma.server.importers import Message, call_as_action, subagents_name, text_in

Row = dict[str, Any]
_STRUCTURED = "\0json:"
# A summary is sometimes put in front of a real message.
_SUMMARY = re.compile(r"\s*\[(CONTEXT COMPACTION|CONTEXT SUMMARY|PRIOR CONTEXT|Your active task list)")
_SUMMARY_END = re.compile(r"--- END OF CONTEXT SUMMARY.*?---")
_MEMORY_TOOLS = ("memory", "session_search")


def read_facts(folder: Path) -> Iterator[Message]:
    for kind in ("memory", "user"):
        for fact in re.split(r"(?m)^§[ \t]*$", read_text(folder / "memories" / f"{kind.upper()}.md")):
            if fact.strip():
                yield Message(Thread("", "hermes"), "fact", fact.strip(), author=kind)


def read_persona(folder: Path) -> str:
    """Empty for the stock one, which would only tell Herma that it is another program."""
    text = read_text(folder / "SOUL.md").strip()
    is_stock = text.startswith("You are Hermes Agent, an intelligent") and "\n" not in text
    return "" if is_stock else text


def read_history(path: Path) -> Iterator[Message]:
    try:
        with _opened_untouched(path) as db:
            sessions = {row["id"]: dict(row) for row in db.execute("SELECT * FROM sessions ORDER BY started_at")}
            for name, session in sessions.items():
                # Older versions go on in a child session after a compaction.
                parent = sessions.get(session.get("parent_session_id"), {})
                earlier = _rows(db, parent["id"]) if parent.get("end_reason") in ("compression", "branched") else []
                yield from _messages(session, _without_repeats(_rows(db, name), earlier))
    except (sqlite3.Error, OSError) as error:
        raise HermaError(f"Cannot read {path} as the history of Hermes Agent: {error}.") from error


@contextmanager
def _opened_untouched(path: Path) -> Iterator[sqlite3.Connection]:
    with path.open("rb") as file:
        is_wal = file.read(19)[18:] == b"\2"
    with TemporaryDirectory() as scratch:
        uri = f"{path.resolve().as_uri()}?mode=ro&readonly_shm=1"
        if is_wal and not Path(f"{path.resolve()}-shm").exists():
            # Nobody has it open, and even a reader would make files beside it.
            for suffix in ("", "-wal"):
                with suppress(FileNotFoundError):
                    shutil.copyfile(f"{path.resolve()}{suffix}", f"{scratch}/copy{suffix}")
            uri = Path(scratch, "copy").as_uri()
        with closing(sqlite3.connect(uri, uri=True)) as db:
            db.row_factory = sqlite3.Row
            db.text_factory = lambda data: data.decode(errors="replace")
            yield db


def _rows(db: sqlite3.Connection, session: str) -> list[Row]:
    """Without those that were undone."""
    rows = [dict(row) for row in db.execute("SELECT * FROM messages WHERE session_id = ? ORDER BY id", (session,))]
    for row in rows:
        content = str(row["content"] or "")
        if content.startswith(_STRUCTURED):
            content = text_in(_parsed(content.removeprefix(_STRUCTURED)))
        if is_summary := bool(_SUMMARY.match(content)):
            content = "".join(_SUMMARY_END.split(content, 1)[1:])
        calls = [call for call in _parsed(row.get("tool_calls")) or [] if isinstance(call, dict)]
        # A repeated result may have been shortened, so it is known by its call.
        key = (row["role"], row.get("tool_call_id") or content.strip(), *(str(call.get("id")) for call in calls))
        row |= {"content": content.strip(), "is_summary": is_summary, "calls": calls, "key": key}
    return [row for row in rows if row["role"] != "system" and (row.get("active") != 0 or row.get("compacted"))]


def _without_repeats(rows: list[Row], earlier: list[Row]) -> Iterator[Row]:
    """A compaction writes the first messages again, then a summary, then the last ones. Other repeats are real."""
    past = list(earlier)
    keys = {row["key"] for row in past}
    is_replaying, was_compacted = bool(earlier), False
    for row in rows:
        restarts = was_compacted and (not row.get("compacted") or row["key"] == past[0]["key"])
        is_replaying = is_replaying or restarts or row["is_summary"]
        was_compacted = bool(row.get("compacted") and (past or not row["is_summary"]))
        if is_replaying and row["key"] in keys:
            is_replaying = row["key"] != past[-1]["key"]
        elif not row["is_summary"] or row["content"] or row["calls"]:
            is_replaying = False
            past.append(row)
            keys.add(row["key"])
            yield row


def _messages(session: Row, rows: Iterator[Row]) -> Iterator[Message]:
    source = "cron" if session.get("source") == "cron" else "hermes"
    name = subagents_name(session.get("source") == "subagent" and session.get("parent_session_id"), session["id"])
    thread = Thread(name, source, session.get("cwd") or "", session.get("title") or "")
    is_scripted = session.get("source") in ("cron", "subagent")  # its prompts are not the owner's words
    actions: dict[Any, str] = {}
    for row in rows:
        role, text, time = row["role"], row["content"], row["timestamp"]
        for call in row["calls"]:
            function = call.get("function") or call
            actions[call.get("id")] = call_as_action(str(function.get("name")), function.get("arguments"))
        if role == "tool":
            name = row.get("tool_name") or ""
            action = actions.pop(row.get("tool_call_id"), call_as_action(name or "tool", None))
            if action and (name := action.split()[0]) not in _MEMORY_TOOLS:
                yield Message(thread, role, _readable(text), time, author=name, action=action)
        elif text and role in ("user", "assistant"):
            yield Message(thread, "assistant" if is_scripted else role, text, time)


def _readable(result: str) -> str:
    """Results are JSON, where an escaped line break would glue an `n` to the next word."""
    if not isinstance(fields := _parsed(result), dict):
        return result
    return "\n".join(f"{key}: {value}" for key, value in fields.items() if value not in (None, "", [], {}))


def _parsed(text: str | None) -> Any:
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return None
