"""From the calls that a model wrote, in whatever state, to calls that are safe to run, store and send back."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pydantic_core import to_json

from herma.clients.planner.models.messages import Json, Message

MAX_CALLS = 200
MAX_DEPTH = 50
MAX_VALUES = 50_000
TOO_MANY_CALLS = f"{MAX_CALLS} calls"

_BROKEN = (
    f"This call was not run: its arguments were not a complete JSON object, at most {MAX_DEPTH} deep. Send it again."
)
_CUT_OFF = "This call was not run: your reply reached the output limit inside it. Send less at a time."
_NAMELESS = "This call was not run: it named no tool that exists. Send it again."
_CONTENT = re.compile(r"\S")


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"JSON has no {number}")
    return value


JSON = json.JSONDecoder(strict=False, parse_constant=_finite, parse_float=_finite)
"""Takes line breaks inside strings, as small models write them, but nothing that could not be sent back."""


@dataclass
class RawCall:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    """The text of its arguments."""
    extra_content: Any = None


class TooMuch(Exception):
    """One reply has passed the limit that this names."""


def finish_calls(raw_calls: list[RawCall], history: list[Message], *, is_cut_off: bool) -> list[Message]:
    taken = {call["id"] for message in history for call in message.get("tool_calls", ())}
    calls: list[Message] = []
    for raw in raw_calls:
        was_cut = is_cut_off and raw is raw_calls[-1]
        for position, arguments in enumerate(_objects("".join(raw.pieces)) or [None if was_cut else {}]):
            call_id = raw.id if raw.id.strip() and raw.id not in taken else os.urandom(5).hex()[:9]
            taken.add(call_id)
            call: Message = {"id": call_id, "name": raw.name, "arguments": arguments or {}}
            if not re.fullmatch(r"[\w-]{1,64}", raw.name, re.ASCII):  # providers refuse a history with such a name
                call |= {"name": "unknown", "problem": _NAMELESS}
            if arguments is None:
                call["problem"] = _CUT_OFF if was_cut else _BROKEN
            if raw.extra_content and position == 0:
                call["extra_content"] = raw.extra_content
            calls.append(call)
            if len(calls) > MAX_CALLS:
                raise TooMuch(TOO_MANY_CALLS)
    if sum(map(len, _levels([call["arguments"] for call in calls]))) > MAX_VALUES:
        raise TooMuch(f"{MAX_VALUES:,} JSON values")
    return calls


def _objects(text: str) -> list[Json | None]:
    """Each JSON object in the text, as servers run parallel calls together. None stands for a broken rest."""
    found: list[Json | None] = []
    position = 0
    while len(found) <= MAX_CALLS and (start := _CONTENT.search(text, position)):
        try:
            value, position = JSON.raw_decode(text, start.start())
            value = JSON.decode(value or "{}") if isinstance(value, str) else value  # encoded twice
        except (ValueError, RecursionError):
            return [*found, None]
        if not isinstance(value, dict | None) or is_too_deep(value):
            return [*found, None]
        if value and value not in found:  # some servers open with {}, or end by repeating the whole
            found.append(value)
    return found


def is_too_deep(value: Any) -> bool:
    """What is stored must be written again for every later request, however deep the stack is by then."""
    return any(islice(_levels([value]), MAX_DEPTH + 1, None))


def _levels(level: list[Any]) -> Iterator[list[Any]]:
    while level:
        yield level
        holders = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [inner for holder in holders for inner in holder]


def arguments_text(call: Message) -> str:
    """For requests and exports alike. Each step writes every earlier call again, and `json.dumps` is slow at that."""
    return to_json(call["arguments"]).decode()


def portable_id(call_id: str, *, is_short: bool = False) -> str:
    """An id that one provider made, in a form that the others take."""
    if re.fullmatch(r"[a-zA-Z0-9]{9}" if is_short else r"[a-zA-Z0-9_-]{1,40}", call_id):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def mend(text: str) -> str:
    """Joins surrogate pairs that arrived in halves, and puts a replacement character for a lone one."""
    with suppress(UnicodeEncodeError):
        text.encode()
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
