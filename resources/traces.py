"""Wipes the copies that other rows keep of forgotten entries. Doing it twice does no harm."""

import json
import re
import sqlite3
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

from herma.resources import entries
from herma.resources.caller import OWNER
from herma.resources.conversations import FORGOTTEN, TITLE_CHARACTERS, Message, tool_behind, with_text_changed
from herma.resources.entries import LISTED
from herma.resources.retellings import HAD_FORGOTTEN, details_in

SHORTEST_QUOTE_BYTES = 12  # anything shorter also occurs by chance
_IN_SPACE = "conversation IN (SELECT id FROM conversations WHERE space = ?)"
_HOLDS = "holds(CAST({} AS BLOB))".format  # as text, it would end at a NUL
_HOLDS_IT = _HOLDS("action || text || coalesce(extra, '')")
_JOB_COLUMNS = ("runs.result", "outbox.title", "outbox.text", "jobs.name", "jobs.body")
_PUBLIC_ID = re.compile(r"\b[fm]([0-9]{1,18})\b")
_ARGUMENT_NAME = re.compile(r""" [a-z]+=|["'][a-z]+["']:""")
_WORD = re.compile(r"\w{2,}")


@dataclass
class Traces:
    space: str
    rows: list[sqlite3.Row]
    """The forgotten entries, as they were."""
    quotes: list[str]
    """Texts to take out wherever they occur word for word."""
    echoes: list[str]
    """Texts to take out only of the conversations that held, recalled or read a forgotten entry."""
    names: list[str]
    """Of the conversations that were forgotten whole."""
    title: str
    redacted: set[int] = field(default_factory=set)
    paused_jobs: list[str] = field(default_factory=list)
    former: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    """For each conversation that has changed, the texts that it lost."""
    _earliest: dict[int, int] = field(default_factory=dict)

    @cached_property
    def ids(self) -> set[int]:
        return {row["id"] for row in self.rows}

    @cached_property
    def texts(self) -> set[str]:
        return set(map(entries.full_text, self.rows))

    def wipe(self, db: sqlite3.Connection) -> None:
        for row in self.rows:
            self._note_loss(db, row)
        self._wipe_calls(db)
        self._wipe_requests(db)
        self._wipe_messages(db, self.quotes, _IN_SPACE, self.space)
        changed = json.dumps(list(self.former))
        self._wipe_messages(db, self.echoes, f"conversation IN {LISTED}", changed)
        summaries = "entries WHERE conversation = ? AND role = 'summary' AND json_extract(extra, '$.keeps_from') > ?"
        db.executemany(f"DELETE FROM {summaries}", self._earliest.items())

        # Once a text is gone, an export could no longer tell which replies to hold back.
        _look_for(db, details_in("\n".join(self.echoes)))
        db.execute(
            f"INSERT OR IGNORE INTO spoiled SELECT conversation, id, time FROM entries WHERE conversation IN {LISTED}"
            f" AND iif(role = 'assistant', {_HOLDS_IT}, role != 'summary' AND {_HOLDS('text')})",
            (changed,),
        )
        _look_for(db, self.quotes)
        db.execute(f"UPDATE conversations SET title = ? WHERE space = ? AND {_HOLDS('title')}", (FORGOTTEN, self.space))
        if self.space == OWNER:
            self._wipe_jobs(db)
        _look_for(db, [])

    def is_named_in(self, text: str) -> bool:
        return not self.ids.isdisjoint(map(int, _PUBLIC_ID.findall(text))) or self.is_quoted_in(text)

    def is_quoted_in(self, text: str) -> bool:
        return any(quote in text for quote in self.quotes)

    def _wipe_jobs(self, db: sqlite3.Connection) -> None:
        """One that loses a part of its instructions must not run with the rest."""
        pausing = f"UPDATE jobs SET next = NULL, paused = ? WHERE next AND {_HOLDS('body')} RETURNING id"
        self.paused_jobs += [row[0] for row in db.execute(pausing, ("A part of it was forgotten.",))]
        for key, text in db.execute("SELECT key, text FROM outbox WHERE run IS NULL AND text != ''").fetchall():
            if len(text.encode()) >= SHORTEST_QUOTE_BYTES and any(text in whole for whole in self.texts):
                db.execute("DELETE FROM outbox WHERE key = ?", (key,))
        for table, column in (each.split(".") for each in _JOB_COLUMNS):
            for number, text in db.execute(f"SELECT rowid, {column} FROM {table} WHERE {_HOLDS(column)}").fetchall():
                db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (_unquoted(text, self.quotes), number))

    def _wipe_calls(self, db: sqlite3.Connection) -> None:
        """Memory calls that saved it, found it or looked for it, and the arguments behind a forgotten result."""
        calls = [row for row in self.rows if row["role"] == "tool"]
        memory_calls = "role = 'tool' AND (author GLOB 'memory_*' OR author = 'tool_call' AND instr(action, 'memory_'))"
        for row in db.execute(f"SELECT * FROM entries WHERE {memory_calls} AND {_IN_SPACE}", [self.space]).fetchall():
            if not (tool := tool_behind(row["action"]) or row["author"]).startswith("memory_"):
                continue
            is_found = self.is_named_in(row["text"])
            if tool != "memory_forget" and (is_found or self._is_about_it(row, tool)):
                text = FORGOTTEN if is_found or tool == "memory_ask" else row["text"]
                self._rewrite(db, row, tool, text, _extra(row))
                calls.append(row)
                if tool == "memory_save":
                    _keep_from_learning(db, row)
        for row in calls:
            if call_id := _extra(row).get("tool_call_id"):
                self._wipe_arguments(db, row, call_id)

    def _wipe_requests(self, db: sqlite3.Connection) -> None:
        """A model's calls to forget a conversation by its name."""
        asking = f"SELECT * FROM entries WHERE ? AND role = 'assistant' AND instr(extra, ?) AND {_IN_SPACE}"
        for row in db.execute(asking, (bool(self.names), '"memory_forget"', self.space)).fetchall():
            for call in (calls := _extra(row).get("tool_calls", [])):
                given = call["arguments"]
                if "memory_forget" in (call["name"], given.get("name")) and _id_in(given) in self.names:
                    call["arguments"] = {key: value for key, value in given.items() if key == "name"}
                    self._rewrite(db, row, "", row["text"], {"tool_calls": calls})

    def _is_about_it(self, call: sqlite3.Row, tool: str) -> bool:
        values = _ARGUMENT_NAME.split(call["action"].replace(f" name={tool}", ""))[1:]
        if tool == "memory_save":
            return self.is_quoted_in(call["action"]) or not self._spellings.isdisjoint(map(_spelling, values))
        if any(value.strip(" '\"{},") in self.names for value in values):  # whole, as a name may be any common word
            return True
        words = _WORD.findall(" ".join(values).casefold())
        shared = [word in self._all_words for word in words if len(word.encode()) > 3]
        # What a client's own call found is not stored, so one shared word has to be enough there.
        return any(shared) and (all(shared) or not call["text"])

    @cached_property
    def _spellings(self) -> set[str]:
        return {_spelling(row["text"]) for row in self.rows} - {""}

    @cached_property
    def _all_words(self) -> str:
        labels = [
            it for it in (self.title, *self.names) if it not in self.names or len(it.encode()) >= SHORTEST_QUOTE_BYTES
        ]
        return " ".join({word for text in (*self.texts, *labels) for word in _WORD.findall(text.casefold())})

    def _wipe_arguments(self, db: sqlite3.Connection, result: sqlite3.Row, call_id: str) -> None:
        for row in db.execute(
            "SELECT * FROM entries WHERE conversation = ? AND id < ? AND role = 'assistant' AND instr(extra, ?)"
            " ORDER BY id DESC LIMIT 1",
            (result["conversation"], result["id"], json.dumps(call_id, ensure_ascii=False)),
        ).fetchall():
            calls = _extra(row).get("tool_calls", ())
            calls = [call | {"arguments": {}} if call["id"] == call_id else call for call in calls]
            self._rewrite(db, row, "", row["text"], {"tool_calls": calls})  # its reasoning goes too

    def _wipe_messages(self, db: sqlite3.Connection, quotes: list[str], where: str, place: str) -> None:
        """Recalled lines and quotations, in the history and in the inbox."""
        _look_for(db, quotes)
        recalls_it = f"role = 'user' AND EXISTS (SELECT 1 FROM json_each(extra, '$.recalled') WHERE value IN {LISTED})"
        holding = f"SELECT * FROM entries WHERE role != 'fact' AND ({recalls_it} OR ? AND {_HOLDS_IT}) AND {where}"
        for row in db.execute(holding, (json.dumps(list(self.ids)), bool(quotes), place)).fetchall():
            extra = self._cleaned(_extra(row), quotes)
            if row["role"] == "assistant":  # signed reasoning is refused once it is changed
                extra = {key: value for key, value in extra.items() if key == "tool_calls"}
            self._rewrite(db, row, _unquoted(row["action"], quotes), _unquoted(row["text"], quotes), extra)
        for row in db.execute(f"SELECT * FROM inbox WHERE {where}", (place,)).fetchall():
            message = json.dumps(self._cleaned(json.loads(row["message"]), quotes))
            db.execute("UPDATE inbox SET message = ? WHERE id = ?", (message, row["id"]))

    def _cleaned(self, message: Message, quotes: list[str]) -> Message:
        if gone := self.ids.intersection(message.get("recalled", ())):
            starts = tuple(f"[{letter}{number}]" for number in gone for letter in "fm")
            lines = message["context"].split("\n")
            message["context"] = "\n".join(line for line in lines if not line.startswith(starts))
            message[HAD_FORGOTTEN] = True
            for key in message.keys() & {"recalled", "profile"}:
                message[key] = [number for number in message[key] if number not in gone]
        return dict(_unquoted(message, quotes))

    def _rewrite(self, db: sqlite3.Connection, row: sqlite3.Row, action: str, text: str, extra: Message) -> None:
        stored = json.dumps(extra, ensure_ascii=False) if extra else None
        db.execute("UPDATE entries SET extra = ? WHERE id = ?", (stored, row["id"]))
        self._note_change(row)
        if row["role"] != "user":  # a request may only have lost a line of the profile
            spoiling = "INSERT OR IGNORE INTO spoiled VALUES (?, ?, ?)"
            db.execute(spoiling, (row["conversation"], row["id"], row["time"]))
        if (action, text) != (row["action"], row["text"]):
            entries.change_text(db, row, action, text)
            self._note_loss(db, row)
            if row["searchable"]:
                self.redacted.add(row["id"])

    def _note_loss(self, db: sqlite3.Connection, row: sqlite3.Row) -> None:
        self._note_change(row)
        self.former[row["conversation"]].append(entries.full_text(row))
        if row["role"] == "user":
            db.execute(
                "UPDATE conversations SET title = ? WHERE id = ? AND title != '' AND instr(?, title) = 1",
                (FORGOTTEN, row["conversation"], " ".join(row["text"][: 10 * TITLE_CHARACTERS].split())),
            )
            # Honcho deletes whole sessions only.
            db.execute("UPDATE honcho_sessions SET conversation = NULL WHERE conversation = ?", (row["conversation"],))

    def _note_change(self, row: sqlite3.Row) -> None:
        self.former.setdefault(row["conversation"], [])
        self._earliest[row["conversation"]] = min(row["id"], self._earliest.get(row["conversation"], row["id"]))


def _look_for(db: sqlite3.Connection, quotes: list[str]) -> None:
    """Lets SQL ask whether a text holds one of them, as it is or inside JSON."""
    forms = {form.encode() for quote in quotes for form in (quote, json.dumps(quote, ensure_ascii=False)[1:-1])}
    db.create_function("holds", 1, lambda text: any(map(text.__contains__, forms)))


def _unquoted(value: Any, quotes: list[str]) -> Any:
    return with_text_changed(value, lambda text: reduce(lambda rest, it: rest.replace(it, FORGOTTEN), quotes, text))


def _id_in(given: Any) -> str:
    """What a call of `memory_forget` names. Through `tool_call`, its arguments are nested, perhaps as JSON."""
    with suppress(ValueError, AttributeError):
        nested = given.get("arguments", given)
        return str((json.loads(nested) if isinstance(nested, str) else nested).get("id")).removeprefix("conversation:")
    return ""


def _spelling(text: str) -> str:
    """Without spaces and control characters, as a fact is stored cleaned of some."""
    return re.sub(r"[\s\x00-\x1f\x7f]", "", text)


def _extra(row: sqlite3.Row) -> Message:
    return dict(json.loads(row["extra"] or "{}"))


def _keep_from_learning(db: sqlite3.Connection, save: sqlite3.Row) -> None:
    """The message that led to a forgotten fact must not teach it again."""
    db.execute(
        "UPDATE entries SET extra = json_set(coalesce(extra, '{}'), '$.by_owner', 0)"
        " WHERE id = (SELECT max(id) FROM entries WHERE conversation = ? AND id < ? AND role = 'user')",
        (save["conversation"], save["id"]),
    )
