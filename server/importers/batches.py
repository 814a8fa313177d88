"""From messages to batches: fingerprinted, masked, and small enough that no other call waits long for the writer."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from hashlib import blake2b
from itertools import groupby
from zlib import crc32

from herma.resources.imports import PART_CHARACTERS, Row, Thread
from herma.server.importers import Message

BATCH_MESSAGES = 1000
BATCH_CHARACTERS = 120_000
# A fact, or a change of conversation, takes the writer about as long as this much text.
SWITCH_CHARACTERS = 300

_Part = tuple[tuple[int, Thread], int, Row]
"""With its group and its mark, which are fingerprints of what came, since secrets change."""


def batches(messages: Iterable[Message], mask: Callable[[str], str]) -> Iterator[str]:
    """As JSON text for `imports.add`. It holds an object, because the SDK would parse text that holds a list."""
    # With no name, the database lives in a temporary file, so memory stays flat.
    with closing(sqlite3.connect("", check_same_thread=False)) as tally:
        tally.execute("CREATE TABLE seen (mark INTEGER PRIMARY KEY, times INTEGER)")
        for chunk in _chunks(_in_parts(tally, messages, mask)):
            runs = [
                (group, _masked(thread, mask), [part[1:] for part in parts])
                for (group, thread), parts in groupby(chunk, lambda part: part[0])
            ]
            # Half a surrogate pair, as left by a program that clips text, becomes a question mark.
            yield json.dumps({"runs": runs}, ensure_ascii=False).encode(errors="replace").decode()


def _in_parts(tally: sqlite3.Connection, messages: Iterable[Message], mask: Callable[[str], str]) -> Iterator[_Part]:
    for message in messages:
        thread, role, text, time, ref, author, action, entry, relays, carried = message
        group, mark = carried if carried and len(text) <= PART_CHARACTERS else _fingerprint(tally, message)
        text, action = mask(text), action and mask(action)
        if len(action) > PART_CHARACTERS:  # as when a whole file is written
            action, text = action[:PART_CHARACTERS], f"{action[PART_CHARACTERS:]}\n{text}"
        ref, author, relays = ref and mask(ref), author and mask(author), relays and mask(relays)
        for start in range(0, len(text) or 1, PART_CHARACTERS):
            row = Row(role, text[start : start + PART_CHARACTERS], time, ref, author, action, entry, relays)
            yield (group, thread), mark - start, row
            action = ""


def _fingerprint(tally: sqlite3.Connection, message: Message) -> tuple[int, int]:
    thread, role, text, time, ref, author, action, *_ = message
    # Where an id is unique. Claude Code copies messages into a forked session under their old ids.
    scope = "" if thread.source == "claude-code" else thread.name or thread.project
    identity = f"{scope}\0{ref or (author, time and int(time))}\0{role}\0{action}\0{text}"
    mark = int.from_bytes(blake2b(identity.encode(errors="replace"), digest_size=8).digest()) >> 2
    if not ref:  # then the second "ok" of a conversation differs from the first only in being the second
        counting = "INSERT INTO seen VALUES (?, 0) ON CONFLICT DO UPDATE SET times = times + 1 RETURNING times"
        mark += tally.execute(counting, (mark,)).fetchone()[0]
    return _short_digest(scope), mark


def _masked(thread: Thread, mask: Callable[[str], str]) -> Thread:
    """Names that differ only in a secret stay apart."""
    name, *rest = map(mask, thread)
    return Thread(name if name == thread.name else f"{name}-{_short_digest(thread.name):x}", *rest)


def _short_digest(text: str) -> int:
    return crc32(text.encode(errors="replace")) >> 9


def _chunks(parts: Iterable[_Part]) -> Iterator[list[_Part]]:
    chunk: list[_Part] = []
    size = 0
    for place, mark, row in parts:
        is_switch = row.role == "fact" or not chunk or place != chunk[-1][0]
        size += len(row.text) + len(row.action) + SWITCH_CHARACTERS * is_switch
        chunk.append((place, mark, row))
        if size >= BATCH_CHARACTERS or len(chunk) >= BATCH_MESSAGES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
