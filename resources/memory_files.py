"""Keeps MEMORY.md and USER.md in step with the owner's facts, both ways.

Each new line, and each that Herma removes, has an edition number, and a comment in the file names the last edition
that the file has been given. Where file and database disagree, that settles it. If the file has had the change, the
user undid it. If not, the file is behind, or an editor saved an old copy, and Herma makes the change again.

A line that the user typed is the exception: the editor holds it under the edition that it had loaded. So its fact notes
that edition, as `buffer`, and the time of the save.

A line's key is its words and its heading. When only the heading changes, the line keeps its row and gets a new key.
"""

import asyncio
import codecs
import difflib
import logging
import re
import sqlite3
from collections.abc import Callable, Set
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from herma import HermaError
from herma.resources import entries, fact_rows, memory_format
from herma.resources.caller import Caller
from herma.resources.database import Database
from herma.resources.fact_rows import Fact, Kind
from herma.resources.inbox import INBOX
from herma.resources.memory_format import Block
from herma.resources.moved_lines import COMPARED_CHARACTERS, MOST_COMPARISONS, moves
from herma.resources.outbox import Letter
from herma.resources.shared_file import Overtaken, SharedFile

logger = logging.getLogger(__name__)

TRIES = 3
LARGE_BYTES = 100_000
AT_ONCE_SECONDS = 2
"""Nobody deletes a line, makes another change and saves again so soon."""
TOUCHED_UP = 0.8
"""A new line that is less like a missing one may be another editor's, on the same subject."""
TOLD_LINES, TOLD_CHARACTERS = 10, 300
BLANK = -1
"""The edition of a missing or empty file, which has been given nothing."""
_EDITION_LINE = "<!-- herma edition {:09}: edit freely, but keep this line -->\n"
_EDITION = re.compile(rb"^(?:\xef\xbb\xbf)?<!-- herma edition (\d{9})\b", re.M)

Post = Callable[[sqlite3.Connection, Letter], object]


class MemoryFiles:
    def __init__(self, database: Database, home: Path, mask: Callable[[str], str], post: Post) -> None:
        self._files = [_File(database, home, "memory", mask, post), _File(database, home, "user", mask, post)]
        self._lock = asyncio.Lock()

    def problem(self, caller: Caller) -> str:
        return " ".join(file.problem for file in self._files if file.problem and caller.is_owner)

    async def sync(self, *, hurried: bool = False) -> None:
        """Take in edits and write what is new. `hurried` leaves what would read a whole file to the next call."""
        await asyncio.shield(self._sync(hurried))

    async def publish(self, *, hurried: bool = False) -> None:
        """Call this after a change to the facts."""
        for file in self._files:
            file.is_behind = True
        await self.sync(hurried=hurried)

    async def _sync(self, hurried: bool) -> None:
        async with self._lock:
            for file in self._files:
                await file.sync(hurried)


class _File:
    def __init__(self, database: Database, home: Path, kind: Kind, mask: Callable[[str], str], post: Post) -> None:
        self.problem = ""
        self.is_behind = True
        self._database = database
        self._kind: Kind = kind
        self._mask = mask
        self._post = post
        self._disk = SharedFile(home / f"{kind.upper()}.md")
        self._is_merged = False
        self._edition = BLANK
        self._held: set[int] = set()
        self._last_label = ""
        self._lead_ins: set[int] = set()

    async def sync(self, hurried: bool) -> None:
        problem, path = "", self._disk.path
        try:
            await self._reconcile(hurried)
        except UnicodeDecodeError:
            problem = f"{path} is not UTF-8 text, so Herma neither reads nor writes it. Save it as UTF-8."
        except OSError as error:
            problem = f"Cannot keep {path} up to date: {error.strerror}."
        except HermaError as error:
            problem = str(error)
        if problem and problem != self.problem:
            logger.warning("%s", problem)
        self.problem = problem

    async def _reconcile(self, hurried: bool) -> None:
        for _ in range(TRIES):
            try:
                if not self._is_merged or self._disk.has_changed() or not (hurried or self._disk.is_certain):
                    await self._take_edits()
                if self.is_behind:
                    await self._write(hurried)
                if self._is_merged:
                    return
            except Overtaken:
                self._is_merged = False

    async def _take_edits(self) -> None:
        was_merged, self._is_merged = self._is_merged, False
        if await asyncio.to_thread(self._disk.read) or not was_merged:
            facts = await asyncio.to_thread(self._parse)
            self._edition = await self._database.write(lambda db: self._merge(db, facts))
            self._held, self.is_behind = set(facts), True
        self._is_merged = True

    def _parse(self) -> dict[int, Fact]:
        text = self._disk.data.decode("utf-8-sig")
        if "\0" in text:
            raise HermaError(f"{self._disk.path} holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
        blocks, self._last_label = memory_format.read(text)
        self._lead_ins = {memory_format.digest(self._mask(it.source)) for it in blocks if it.lead_in and not it.fact}
        return {fact.key: fact for fact in (self._fact_in(block) for block in blocks if block.fact)}

    def _fact_in(self, block: Block) -> Fact:
        text, project = memory_format.split_project(self._mask(block.fact))
        return Fact(text, self._kind, "file", project, heading=self._mask(block.heading))

    def _merge(self, db: sqlite3.Connection, facts: dict[int, Fact]) -> int:
        """Store the user's changes, and return the file's edition."""
        if not self._disk.data.removeprefix(codecs.BOM_UTF8).strip():
            return BLANK
        found = _EDITION.search(self._disk.data)
        edition, newest = int(found[1]) if found else 0, fact_rows.newest_edition(db, self._kind)
        if edition > newest:  # it counts in another database
            edition = 0
        known = (
            "SELECT l.*, e.id, e.action, e.text, e.searchable, json_extract(e.extra, '$.buffer') AS buffer,"
            " json_extract(e.extra, '$.saved') AS saved"
            " FROM file_lines l LEFT JOIN entries e ON e.id = l.fact WHERE l.kind = ?"
        )
        lines = {row["digest"]: row for row in db.execute(known, (self._kind,))}
        for moved, key in list(moves(lines, facts, edition)):
            self._move(db, moved, key, facts[key].heading, edition)
            lines[key] = lines.pop(moved["digest"])
        new: dict[int, Fact] = {}
        typed = {"buffer": edition, "saved": round(self._disk.saved_at, 2)}
        # A lead-in whose list was deleted looks like a paragraph. Only what it was at the last merge tells.
        former = {row[0] for row in db.execute("DELETE FROM lead_ins WHERE kind = ? RETURNING digest", (self._kind,))}
        for key, fact in facts.items():
            if (line := lines.get(key)) and (line["fact"] or line["edition"] > edition):
                continue
            if fact.digest in former:
                self._lead_ins.add(fact.digest)
            else:
                number = fact_rows.add(db, replace(fact, extra=typed), edition=newest + 1)
                new |= {} if line else {number: fact}  # one that is back may come from an old copy
        db.executemany("INSERT INTO lead_ins VALUES (?, ?)", [(self._kind, digest) for digest in self._lead_ins])
        self._end_missing(db, lines, facts.keys(), new, edition)
        return edition

    def _move(self, db: sqlite3.Connection, line: sqlite3.Row, key: int, heading: str, edition: int) -> None:
        keys = (key, self._kind, line["digest"])
        db.execute("UPDATE OR REPLACE file_lines SET digest = ? WHERE kind = ? AND digest = ?", keys)
        if line["fact"]:
            entries.change_text(db, line, heading, line["text"])
        else:  # what has replaced it meanwhile goes there too
            db.execute(
                "UPDATE file_lines SET follows = ? WHERE kind = ? AND follows = ? AND edition > ?", (*keys, edition)
            )

    def _end_missing(
        self, db: sqlite3.Connection, lines: dict[int, sqlite3.Row], held: Set[int], new: dict[int, Fact], edition: int
    ) -> None:
        """Those that the user removed become history. Those that an old copy never had stay, and are written again."""
        missing = [line for key, line in lines.items() if line["fact"] and key not in held]
        # A buffer that holds a typed line has also seen those that were typed before it.
        typed = (line["edition"] for key, line in lines.items() if key in held and line["buffer"] == edition)
        seen = edition and max([edition, *typed])
        is_edited = new or any(line["edition"] <= edition for line in missing)
        removed, kept = [], []
        for line in (line for line in missing if line["edition"] <= edition or line["buffer"] == edition):
            # An edited line is the old one's successor, so that forgetting it takes the old one along.
            successor = _successor(line, new) if len(new) * len(missing) <= MOST_COMPARISONS else None
            is_touched_up = successor and _successor(line, {successor: new[successor]}, TOUCHED_UP)
            if line["edition"] > seen and not is_touched_up:  # the editor that typed it took it back, or another saved
                if not edition or (is_edited and abs(self._disk.saved_at - line["saved"]) < AT_ONCE_SECONDS):
                    db.execute("UPDATE entries SET extra = NULL WHERE id = ?", (line["fact"],))
                    kept.append(line)
                    continue
                removed.append(line)
            fact_rows.end(db, line["fact"], replaced_by=successor, edition=edition)
        self._tell(db, removed, "took them for deleted. If another editor saved over them, paste them in again")
        self._tell(db, kept, "put them back. If you meant to delete them, load the file again and delete them")

    def _tell(self, db: sqlite3.Connection, lines: list[sqlite3.Row], choice: str) -> None:
        if told := sorted(lines, key=lambda line: line["fact"])[:TOLD_LINES]:
            text = f"{self._disk.path.name} was saved without these lines of an earlier save, and Herma {choice}:\n"
            for line in told:
                rest = f"… (memory_read has all of f{line['fact']})" * (len(line["text"]) > TOLD_CHARACTERS)
                text += memory_format.bullet(line["text"][:TOLD_CHARACTERS] + rest)
            if more := len(lines) - len(told):
                text += (
                    f"There are {more:,} more, up to f{max(line['fact'] for line in lines)}; memory_read shows each."
                )
            self._post(db, Letter(INBOX, text.strip(), extra={"facts": [line["fact"] for line in told]}))

    async def _write(self, hurried: bool) -> None:
        self.is_behind = False
        try:
            changes = await self._database.rows(
                "SELECT l.*, e.action, e.text, f.project FROM file_lines l LEFT JOIN entries e ON e.id = l.fact"
                " LEFT JOIN facts f ON f.entry = l.fact WHERE l.kind = ? AND l.edition > ? ORDER BY l.edition, l.fact",
                self._kind,
                self._edition,
            )
            gone = {line["digest"] for line in changes if not line["fact"]} & self._held
            if gone and hurried and len(self._disk.data) > LARGE_BYTES:
                self.is_behind = True
                return
            new = [line for line in changes if line["fact"] and line["digest"] not in self._held]
            edition = changes[-1]["edition"] if changes else max(self._edition, 0)
            if changes or self._edition <= 0:
                await asyncio.to_thread(self._apply, new, gone, edition)
        except BaseException:
            self.is_behind = True
            raise
        self._held -= gone
        self._held.update(line["digest"] for line in new)
        self._edition = edition
        if gone or not all(map(memory_format.reads_back, {line["action"] for line in new})):
            # A line may now stand under another heading than its fact has. The next merge takes that for a move.
            self._is_merged = self._held == (await asyncio.to_thread(self._parse)).keys()

    def _apply(self, new: list[sqlite3.Row], gone: set[int], edition: int) -> None:
        """The edition is written last, so a crash in between only makes Herma look again."""
        if gone:
            new = self._take_out(gone, new)
        added = ""
        for label, lines in groupby(new, lambda line: line["action"]):
            if label != self._last_label:  # a fact keeps its heading, and gets none that says nothing about it
                added, self._last_label = added + memory_format.heading_for(label), label
            added += "".join(map(_as_line, lines))
        if not _EDITION.search(self._disk.data) and (edition or self._edition == BLANK):
            added = _EDITION_LINE.format(0) + added
        if added:
            is_mid_line = self._edition != BLANK and self._disk.data[-1:] not in b"\r\n"
            self._disk.append(self._with_line_ends("\n" * is_mid_line + added).encode())
        if (found := _EDITION.search(self._disk.data)) and int(found[1]) != edition:
            self._disk.overwrite(found.start(1), b"%09d" % edition)

    def _take_out(self, gone: set[int], new: list[sqlite3.Row]) -> list[sqlite3.Row]:
        """A fact that replaces one of these gets its place. Returns the other new ones."""
        heirs = {line["follows"]: line for line in new if line["follows"] in gone}
        rest = [line for line in new if line is not heirs.get(line["follows"])]
        changes = []
        for block in memory_format.read(self._disk.data.decode("utf-8-sig"))[0]:
            if not block.fact or (key := self._fact_in(block).key) not in gone:
                changes.append((block, block.source))
            else:
                changes.append((block, self._with_line_ends(_as_line(heirs.pop(key))) if key in heirs else ""))
        text = memory_format.rewritten(changes, self._with_line_ends("\n"))
        self._disk.replace(codecs.BOM_UTF8 * self._disk.data.startswith(codecs.BOM_UTF8) + text.encode())
        if rest := rest + list(heirs.values()):
            self._last_label = memory_format.read(text)[1]
        return rest

    def _with_line_ends(self, text: str) -> str:
        first = self._disk.data.find(b"\n")
        return text.replace("\n", "\r\n") if first > 0 and self._disk.data[first - 1] == ord("\r") else text


def _as_line(line: sqlite3.Row) -> str:
    return memory_format.bullet(memory_format.with_project(line["text"], line["project"]))


def _successor(line: sqlite3.Row, new: dict[int, Fact], likeness: float = 0.6) -> int | None:
    """The new fact that is most like the line, or goes on from it. Those under the same heading come first."""
    start = line["text"][:COMPARED_CHARACTERS]
    for facts in ({number: fact for number, fact in new.items() if fact.heading == line["action"]}, new):
        starts = {fact.text[:COMPARED_CHARACTERS]: number for number, fact in facts.items()}
        alike = difflib.get_close_matches(start, starts, 1, likeness) or [it for it in starts if it.startswith(start)]
        if alike:
            return starts[alike[0]]
    return None
