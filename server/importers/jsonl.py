"""Herma's own format: one JSON object a line."""

import json
import re
from collections.abc import Callable, Iterator
from datetime import tzinfo
from functools import lru_cache
from typing import Any, TextIO

from herma import HermaError
from herma.resources.imports import Thread, bound_to
from herma.resources.memory_format import folder
from herma.server.importers import MAX_LINE_BYTES, Message
from herma.server.importers.times import parse_time

MAX_LABEL_CHARACTERS = 500
HOPELESS_LINES = 100
_SPELLINGS = {
    "user": ("user", "human", "me", "customer", ""),
    "assistant": ("assistant", "ai", "bot", "gpt", "model", "agent", "summary"),
    "tool": ("tool", "function", "tool_result", "observation", "system", "developer"),
    "fact": ("fact",),
}
_ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings}
_LABELS = ("conversation", "id", "role", "author", "source", "project", "title", "relays")
_KEYS = frozenset({*_LABELS, "text", "action", "time", "kind", "entry", "mark"})
_OTHER_FORMATS = {
    "\udcff\udcfe|\udcfe\udcff|\0?[{\\[]\0": (
        "The file is UTF-16, as PowerShell's `>` writes. Save it as UTF-8, there with `Set-Content -Encoding utf8`."
    ),
    r"\s*\[\s*(\{|$)": "The file is one JSON array. Write one message a line: jq -c '.[]' FILE | herma import jsonl -",
    r"\s*\{\s*$": "The file's objects span lines. Write one message a line: jq -c . FILE | herma import jsonl -",
}
"""By how their first line starts."""
_MARK = re.compile(r"([0-9a-f]{1,6})-([0-3]?[0-9a-f]{1,15})")
_decode = json.JSONDecoder().decode
_folder = lru_cache(folder)


def read_jsonl(file: TextIO, zone: tzinfo | None, complain: Callable[[int, str], None]) -> Iterator[Message]:
    """`file` must be open with `errors="surrogateescape"`. `complain` hears of each bad line."""
    has_object = has_text = False
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), ""), start=1):
        if not has_text and (has_text := not line.isspace()):
            _refuse_other_formats(line)
        try:
            if len(line) == MAX_LINE_BYTES and not line.endswith("\n"):
                if not has_object:
                    raise HermaError(f"Line {number} is over {MAX_LINE_BYTES >> 20} MiB. Write one message a line.")
                while (rest := file.readline(MAX_LINE_BYTES)) and not rest.endswith("\n"):
                    pass
                raise ValueError(f"it is over the limit of {MAX_LINE_BYTES >> 20} MiB")
            if line := line.strip().lstrip("\ufeff"):  # joined files have a byte-order mark in the middle
                record = _object(line)
                has_object = True
                if message := _message(record, zone):
                    yield message
        except ValueError as error:
            complain(number, str(error))
            if number >= HOPELESS_LINES and not has_object:
                raise HermaError(f"The first {number} lines hold no JSON object, so this is not JSON Lines.") from None


def _refuse_other_formats(first_line: str) -> None:
    for start, advice in _OTHER_FORMATS.items():
        if re.match(start, first_line):
            raise HermaError(advice)


def _object(line: str) -> dict[str, Any]:
    if not line.startswith("{"):
        raise ValueError('it is not one object, like {"conversation": "c1", "text": "..."}')
    try:
        if not line.isascii():
            line.encode()
        record: dict[str, Any] = _decode(line)
    except UnicodeError:
        raise ValueError("it is not UTF-8 text. Save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return record


def _message(record: dict[str, Any], zone: tzinfo | None) -> Message | None:
    """None for a message with nothing in it."""
    if not _KEYS.issuperset(record):
        record = {key.strip().lower(): value for key, value in record.items()} | record
    labels = dict.fromkeys(_LABELS, "")
    for key, value in record.items():
        if key in labels and value is not None:
            labels[key] = value if type(value) is str and len(value) <= MAX_LABEL_CHARACTERS else _label(key, value)
    conversation, ref, spelling, author, source, project, title, relays = labels.values()
    text, action = record.get("text"), record.get("action") or ""
    if not (role := _ROLES.get(spelling) or _ROLES.get(spelling.strip().lower())):
        role, author = "user", author or spelling  # a speaker's name
    if not (conversation := conversation.strip()) and role != "fact":
        raise ValueError("it has no `conversation`")
    if type(text) is not str or type(action) is not str:
        if text is None:
            raise ValueError("it has no `text`")
        text, action = _as_text("text", text), _as_text("action", action)
    if not (action or text.strip()):
        return None
    time = parse_time(record.get("time") or record.get("timestamp"), zone)
    if role == "fact":
        author = str(record.get("kind") or "").strip().lower()
    entry = entry if type(entry := record.get("entry")) is int and 0 < entry < 2**63 else 0
    thread = Thread(conversation, source.lower() or "import", project and _folder(project), title)
    found = "mark" in record and _MARK.fullmatch(str(record["mark"]))
    mark = (int(found[1], 16), bound_to(text, int(found[2], 16))) if found else None
    return Message(thread, role, text, time, ref or None, author, action, entry, relays, mark)


def _label(key: str, value: object) -> str:
    if len(label := _as_text(key, value)) > MAX_LABEL_CHARACTERS:
        raise ValueError(f"its `{key}` is over the limit of {MAX_LABEL_CHARACTERS} characters")
    return label


def _as_text(key: str, value: object) -> str:
    if type(value) not in (str, int, float):
        raise ValueError(f"its `{key}` is not text")
    return str(value)
