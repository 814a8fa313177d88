"""What a daemon and its workers send each other, as JSON."""

import importlib
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

from mcp import types
from pydantic import TypeAdapter

from herma import HermaError
from herma.clients.link import Json
from herma.clients.planner import events
from herma.clients.planner.models.failures import AccountError, Stuck
from herma.clients.planner.models.messages import Message
from herma.resources.caller import Caller
from herma.resources.usage import CapReached
from herma.server.batch.item import Item
from herma.server.home import passed_environment

# Two queues, so that no batch keeps a subagent waiting.
ITEMS, TURNS = "herma-items", "herma-turns"
_EVENTS = {kind.__name__: TypeAdapter[Any](kind) for kind in get_args(events.Event)}
_ERRORS: dict[str, type[HermaError]] = {kind.__name__: kind for kind in (CapReached, AccountError, Stuck)}
_OF_THE_SERVER = ("env", "budget", "turn", "chat")


class Lost(Exception):
    """A worker and its server have lost each other. It is no HermaError, which would pass for the work's own end."""


def load_temporal() -> Any:
    try:
        return importlib.import_module("herma.server.workers.temporal")
    except ModuleNotFoundError:
        raise HermaError(
            f"Workers need their extra: run `{sys.executable} -m pip install 'herma[temporal]'`."
        ) from None


@dataclass(frozen=True)
class Assignment:
    """All that a worker is told."""

    key: str
    """For the calls that follow. A later claim of the same ticket makes it void."""
    caller: Json
    tools: list[types.Tool]
    persona: str
    history: list[Message]
    max_steps: int
    item: Item | None
    home: str
    """The server's, which a worker on the same machine must hide like its own."""
    marker: Path | None
    """Just made in the project. A worker that sees it has the very same folder, and not only the same path."""
    needs_project: bool


ASSIGNMENT = TypeAdapter(Assignment)


def pack_caller(caller: Caller) -> Json:
    return {name: value for name, value in vars(caller).items() if name not in _OF_THE_SERVER}


def unpack_caller(packed: Json) -> Caller:
    fields: Json = {name: frozenset(value) if isinstance(value, list) else value for name, value in packed.items()}
    fields.update(project=Path(packed["project"]), env=passed_environment())
    return Caller(**fields)


def pack_event(event: events.Event) -> Json:
    return {"kind": type(event).__name__, **asdict(event)}


def unpack_event(packed: Json) -> events.Event:
    event: events.Event = _EVENTS[packed["kind"]].validate_python(packed)
    return event


def message_of(event: events.Event) -> Message | None:
    """A listener changes it in place, so the worker gets it back."""
    message: Message | None = getattr(event, "message", None) or getattr(event, "summary", None)
    return message


def pack_error(error: Exception) -> Json:
    return {"raised": str(error), "kind": type(error).__name__}


def raise_if_packed(reply: Json) -> Json:
    if "raised" in reply:
        raise _ERRORS.get(reply["kind"], HermaError)(reply["raised"])
    return reply
