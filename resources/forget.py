"""Forgetting a fact, a message or a conversation, with every copy that Herma has made of it."""

import asyncio
import json
import mmap
import re
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from herma import HermaError
from herma.resources import entries, fact_rows, imports
from herma.resources.caller import OWNER, Caller
from herma.resources.changes import Changes
from herma.resources.conversations import FORGOTTEN
from herma.resources.disk import replace_file
from herma.resources.entries import LISTED
from herma.resources.inbox import QUOTED_CHARACTERS
from herma.resources.memory_format import bullet
from herma.resources.store import Store
from herma.resources.traces import SHORTEST_QUOTE_BYTES, Traces

DISTINCTIVE_BYTES = 60


@dataclass(frozen=True)
class Target:
    """An entry, or with `entry` unset a whole conversation."""

    conversation: int
    name: str | None
    entry: sqlite3.Row | None = None
    title: str = ""

    @property
    def preview(self) -> str:
        return entries.full_text(self.entry)[:500] if self.entry else f"The whole conversation: {self.title}"


class Shell(NamedTuple):
    """Where a forgotten command ran."""

    caller: str
    conversation: str
    backend: str
    project: str


async def find(store: Store, caller: Caller, id_or_name: str) -> Target:
    def job(db: sqlite3.Connection) -> Target:
        name, wanted = id_or_name.removeprefix("conversation:"), id_or_name.removeprefix("entry:").strip()
        named = db.execute("SELECT * FROM conversations WHERE space = ? AND name = ?", (caller.space, name)).fetchone()
        entry = None
        with suppress(HermaError):
            entry = entries.find(db, caller, wanted)
        if entry and entries.public_id(entry) == wanted:
            if named:
                raise HermaError(f"{wanted} names two things. Give `entry:{wanted}` or `conversation:{wanted}`.")
            return Target(entry["conversation"], entry["name"], entry)
        if not named:
            raise HermaError(f"Nothing in memory has the id or name {name!r}. Both come from memory_search.")
        return Target(named["id"], name, title=named["title"])

    await store.files.sync()
    return await store.database.read(job)


async def forget(store: Store, caller: Caller, target: Target) -> tuple[Traces, set[Shell]]:
    """Returns once the text has left the database file."""
    running = store.tasks.live_in(caller.space, target.name or "")
    if entry := target.entry:  # a command in the background keeps its text and its output on its backend
        running = [task for task in running if entry["author"] == "shell" and f"task: {task.id}" in entry["text"]]
    if any(task.id == caller.turn for task in running):
        raise HermaError("A conversation cannot forget itself. The user can do it from another one.")
    await asyncio.gather(*map(store.tasks.cancel, running))
    traces = await store.database.write(lambda db: _delete(db, caller.space, target))
    store.conversations.rewritten.update(traces.former)
    naming = f"SELECT id, name FROM conversations WHERE id IN {LISTED}"
    names = {row["id"]: row["name"] for row in await store.database.rows(naming, json.dumps(list(traces.former)))}

    # A model that has read it may be writing it down again, so its turn ends, and what that stored is wiped too.
    turns = [store.tasks.turn_in(caller.space, name) for name in names.values() if name]
    if others := [turn for turn in turns if turn and turn.id != caller.turn]:
        await asyncio.gather(*map(store.tasks.cancel, others))
        await store.database.write(traces.wipe)
    lost = {names[key]: texts for key, texts in traces.former.items() if key in names}
    shells = await _wipe_work(store, traces, lost, target.name)
    for job in traces.paused_jobs:
        await store.outbox.tell_owner(
            f"The job {job} is now paused, as it quoted what was forgotten. Edit or delete it."
        )
    await store.files.publish()
    await store.database.purge()
    return traces, shells


def _delete(db: sqlite3.Connection, space: str, target: Target) -> Traces:
    whole = {} if target.entry else _with_subagents(db, space, target.conversation)
    keys = (json.dumps(list(whole)),)
    parts = imports.with_other_parts(db, target.entry["id"]) + _undone_copies(db, target.entry) if target.entry else []
    named = parts + db.execute(f"SELECT * FROM entries WHERE conversation IN {LISTED}", keys).fetchall()
    facts = _facts_of(db, space, json.dumps([row["id"] for row in named]))
    rows = list({row["id"]: row for row in named + facts}.values())
    # A short message, such as a command, also occurs where it was never copied from this one.
    quotes = [row["text"] for row in rows if row["role"] == "fact"]
    quotes += [bullet(text)[2:] for text in quotes]  # in the file, a fact's further lines are indented
    quotes += [row["text"] for row in parts if len(row["text"].encode()) >= DISTINCTIVE_BYTES]
    if space == OWNER:
        quotes += _wipe_results(db, target)
    echoes = _quotable(row["text"] for row in rows)
    traces = Traces(space, rows, _quotable(quotes), echoes, list(whole.values()), target.title)

    listed = (json.dumps(list(traces.ids)),)
    entries.unindex(db, traces.ids)
    for fact in facts:
        fact_rows.end(db, fact["id"])
        db.execute(
            "UPDATE facts SET replaced_by = (SELECT replaced_by FROM facts WHERE entry = ?1) WHERE replaced_by = ?1",
            (fact["id"],),
        )
        db.execute("DELETE FROM conversations WHERE id = ?", (fact["conversation"],))
    db.execute(f"INSERT INTO forgotten SELECT id, time FROM entries WHERE id IN {LISTED}", listed)
    db.execute(
        "INSERT OR IGNORE INTO spoiled SELECT conversation, id, time FROM entries WHERE role != 'fact'"
        f" AND id IN (SELECT value FROM json_each(?) UNION SELECT cites FROM facts WHERE entry IN {LISTED})",
        listed * 2,
    )
    db.execute(f"DELETE FROM facts WHERE entry IN {LISTED}", listed)
    db.execute(f"DELETE FROM origins WHERE entry IN {LISTED}", listed)
    db.execute(f"DELETE FROM entries WHERE id IN {LISTED}", listed)
    db.execute(
        f"DELETE FROM outbox WHERE EXISTS (SELECT 1 FROM json_each(extra, '$.facts') WHERE value IN {LISTED})", listed
    )
    for table in ("inbox", "spoiled"):
        db.execute(f"DELETE FROM {table} WHERE conversation IN {LISTED}", keys)
    db.execute(f"DELETE FROM conversations WHERE id IN {LISTED}", keys)
    traces.wipe(db)
    return traces


def _undone_copies(db: sqlite3.Connection, entry: sqlite3.Row) -> list[sqlite3.Row]:
    """A retry leaves them, and no search finds them."""
    same = "SELECT * FROM entries WHERE undone AND (conversation, role, action, text) = (?, ?, ?, ?)"
    return db.execute(same, [entry[key] for key in ("conversation", "role", "action", "text")]).fetchall()


def _with_subagents(db: sqlite3.Connection, space: str, conversation: int) -> dict[int, str]:
    """Names by id. A subagent's is `TASK-N`, or if imported `PARENT/OWN`, where PARENT is its parent's own part."""
    family = """
        WITH RECURSIVE family (id, name, caller) AS (
            SELECT id, name, caller FROM conversations WHERE id = ?2
            UNION SELECT c.id, c.name, c.caller FROM family f JOIN tasks t ON t.conversation = f.name
                JOIN conversations c ON c.space = ?1 AND c.name > t.id || '-' AND c.name < t.id || '.'
            WHERE t.kind = 'delegation' AND t.space = ?1
            UNION SELECT c.id, c.name, c.caller FROM family f JOIN conversations c ON c.space = ?1
                AND c.name > substr(f.name, instr(f.name, '/') + 1) || '/'
                AND c.name < substr(f.name, instr(f.name, '/') + 1) || '0'
            WHERE f.caller = ?3 AND c.caller = ?3 AND c.source IN ('claude-code', 'codex', 'hermes')
        ) SELECT id, name FROM family
    """
    return dict(db.execute(family, (space, conversation, imports.IMPORTER)).fetchall())


def _quotable(texts: Iterable[str]) -> list[str]:
    """The longest first, as it may hold a shorter one."""
    long_enough = {text for text in map(str.strip, texts) if len(text.encode()) >= SHORTEST_QUOTE_BYTES}
    return sorted(long_enough, key=len, reverse=True)


def _wipe_results(db: sqlite3.Connection, target: Target) -> list[str]:
    """Those of jobs' runs that were made of it. They went on into other prompts, so it returns them as quoted there."""
    quotes, text = [], target.entry["text"].strip() if target.entry else ""
    for run, result in db.execute("SELECT id, result FROM runs WHERE conversation = ?", (target.name,)).fetchall():
        # Herma puts a line before a failed command's output, and a remark after some replies.
        if result and (not target.entry or _overlaps(result.split("\n", 1)[-1], [text]) or (text and text in result)):
            db.execute("UPDATE runs SET result = ? WHERE id = ?", (FORGOTTEN, run))
            db.execute("DELETE FROM outbox WHERE run = ?", (run,))
            quotes.append(f"«{result[:QUOTED_CHARACTERS]}")
    return quotes


def _facts_of(db: sqlite3.Connection, space: str, ids: str) -> list[sqlite3.Row]:
    """The facts among the entries, with all that they replaced, and the facts drawn from the messages.

    Earlier copies of their words count too, unless they are the history of a line under another heading.
    """
    return db.execute(
        """
        WITH RECURSIVE named AS (SELECT value FROM json_each(?2)), lineage (entry) AS (
            SELECT f.entry FROM facts it CROSS JOIN facts f INDEXED BY facts_by_digest USING (digest, space)
                JOIN entries its ON its.id = it.entry JOIN entries e ON e.id = f.entry
            WHERE it.entry IN named AND +it.space = ?1 AND (f.entry = it.entry
                OR f.ended AND (f.replaced_by IS NULL OR e.action IN ('', its.action)))
            UNION SELECT f.entry FROM facts f JOIN lineage ON f.replaced_by = lineage.entry
        )
        SELECT * FROM entries WHERE id IN (SELECT * FROM lineage UNION SELECT entry FROM facts WHERE cites IN named)
        """,
        (space, ids),
    ).fetchall()


async def _wipe_work(store: Store, traces: Traces, lost: dict[str, list[str]], name: str | None) -> set[Shell]:
    """Tasks, approvals, rules and the audit. `lost` has the texts that each conversation lost, by its name."""

    def holds_it(conversation: str, *parts: str) -> bool:
        return conversation in traces.names or any(
            traces.is_quoted_in(part) or _overlaps(part, lost.get(conversation, ())) for part in parts
        )

    def asks_about_it(question: str) -> bool:
        return question.startswith((f"Forget {name} ", f"Forget conversation:{name} ")) or traces.is_named_in(question)

    def remove_files() -> set[str]:
        paths = {row["id"]: store.home / "output" / row["id"] for row in tasks}
        holding = {row["id"] for row in tasks if holds_it(*row[1:]) or _quotes(paths[row["id"]], traces.quotes)}
        for task in holding:
            paths[task].unlink(missing_ok=True)
        for conversation in traces.names:
            Changes(store.home, traces.space, conversation).clear()
        if traces.space == OWNER:
            _wipe_typed(store, traces)
        return holding

    def job(db: sqlite3.Connection) -> list[sqlite3.Row]:
        approvals = "SELECT a.*, t.conversation FROM approvals a JOIN tasks t ON t.id = a.task WHERE t.space = ?"
        asked = [
            row
            for row in db.execute(approvals, (traces.space,))
            if row["task"] in wiped or row["conversation"] == name or asks_about_it(row["question"])
        ]
        lines = [
            row
            for row in db.execute("SELECT * FROM audit WHERE space = ?", (traces.space,))
            # An approval's first line is Herma's own.
            if row["task"] in wiped
            or asks_about_it(what := row["what"])
            or holds_it(row["conversation"], what, what.partition("\n")[2])
        ]
        for change, ids in (
            ("tasks SET output = '', note = '', title", list(wiped)),
            ("approvals SET question", [row["id"] for row in asked]),
            ("audit SET what", [row["id"] for row in lines]),
        ):
            db.execute(f"UPDATE {change} = ? WHERE id IN {LISTED}", (FORGOTTEN, json.dumps(ids)))
        _wipe_names(db, traces)
        if traces.space == OWNER:
            _drop_rules(db, traces, [row["question"] for row in asked if row["answer"] == "allowed"])
        return [row for row in lines if row["kind"] == "command"]

    for task in store.tasks.live.values():
        if task.space == traces.space and holds_it(task.conversation, task.title):
            task.title = FORGOTTEN
    tasks = await store.database.rows("SELECT id, conversation, title, output FROM tasks WHERE space = ?", traces.space)
    wiped = await asyncio.to_thread(remove_files)
    await store.audit.flush()
    commands = await store.database.write(job)
    await store.rules.load()
    return {
        Shell(ran["who"].partition("/")[0], ran["conversation"], ran["backend"], ran["project"]) for ran in commands
    }


def _wipe_names(db: sqlite3.Connection, traces: Traces) -> None:
    names = json.dumps(traces.names)
    for table in ("tasks", "audit"):
        renaming = f"UPDATE {table} SET conversation = ? WHERE space = ? AND conversation IN {LISTED}"
        db.execute(renaming, (FORGOTTEN, traces.space, names))
    if traces.space == OWNER:
        db.execute(f"UPDATE jobs SET origin = '' WHERE origin IN {LISTED}", (names,))
        for table in ("notices", "recaps"):
            db.execute(f"DELETE FROM {table} WHERE conversation IN {LISTED}", (names,))


def _wipe_typed(store: Store, traces: Traces) -> None:
    """The terminal's history: for each message, a line with its time, and then its lines, each after a plus."""

    said = {text.strip() for text in traces.texts}

    def is_kept(record: bytes) -> bool:
        typed = store.mask(b"\n".join(re.findall(rb"(?m)^\+(.*)", record)).decode(errors="replace")).strip()
        names_it = typed.startswith("/resume ") and typed.partition(" ")[2].strip() in traces.names
        return not (typed in said or names_it or traces.is_quoted_in(typed))

    with suppress(FileNotFoundError):
        records = re.split(rb"(?=\n# )", (path := store.home / "history").read_bytes())
        if len(kept := list(filter(is_kept, records))) < len(records):
            replace_file(path, b"".join(kept))


def _drop_rules(db: sqlite3.Connection, traces: Traces, allowed: list[str]) -> None:
    """Those that quote it, or that were made by allowing something in it. The owner is then asked again."""
    allowed_words, forgotten_words = (_unshelled("\n".join(texts)) for texts in (allowed, traces.texts))
    for rule, subject in db.execute("SELECT id, subject FROM rules").fetchall():
        words = _unshelled(subject)
        if traces.is_quoted_in(subject) or (words in allowed_words and words in forgotten_words):
            db.execute("DELETE FROM rules WHERE id = ?", (rule,))


def _unshelled(text: str) -> str:
    """A rule spells its words with quotes and spaces of its own."""
    return re.sub(r"[\s'\"]", "", text)


def _overlaps(part: str, texts: Iterable[str]) -> bool:
    """Whether a title or an output is taken from one of the texts, or made of it."""
    part = part.removeprefix("run_python: ").partition(" […] ")[0].strip()  # the audit leaves a long middle out
    return bool(part) and any(text and (part in text or text in part) for text in texts)


def _quotes(path: Path, quotes: list[str]) -> bool:
    with (
        suppress(FileNotFoundError, ValueError),  # an empty file cannot be mapped
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return any(data.find(quote.encode()) >= 0 for quote in quotes)
    return False
